/* Preloaded with the bundle's own glibc. Where nothing says otherwise, an older glibc believes DNS that a
 * name does not exist, and never reads /etc/hosts. Musl and Go read the file first. */
#include <nss.h>
#include <unistd.h>

__attribute__((constructor)) static void prefer_hosts_file(void) {
    if (access("/etc/nsswitch.conf", R_OK) != 0) __nss_configure_lookup("hosts", "files dns");
}
