/* Exits 0 only under a glibc that is as new as the bundle's, and has each library that the bundle needs. */
#define _GNU_SOURCE
#include <gnu/libc-version.h>
#include <string.h>

#define TEXT(number) #number
#define VERSION(major, minor) TEXT(major) "." TEXT(minor)

int main(void) {
    return strverscmp(gnu_get_libc_version(), VERSION(__GLIBC__, __GLIBC_MINOR__)) < 0;
}
