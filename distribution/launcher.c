/* What a user starts on Linux. It is static, so it runs on any C library or none.
 *
 * It becomes the bundle's real program: under the host's glibc if that will do, so that the host's ways of
 * looking up names work, and otherwise under the bundle's own. crdsafe_entry.py undoes what is set here.
 * The build defines LOADER, the file name of glibc's dynamic loader.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

static void stop(const char *doing, const char *subject) {
    fprintf(stderr,
            "error: cannot %s %s: %s\n"
            "Unpack the whole archive where programs may run, and link to its programs: do not copy them.\n",
            doing, subject, strerror(errno));
    exit(1);
}

static char *joined(const char *first, const char *second) {
    char *both;
    if (asprintf(&both, "%s%s", first, second) < 0) stop("find memory for", second);
    return both;
}

/* Saves the user's value for the programs that crdsafe starts. */
static void keep(const char *name) {
    const char *value = getenv(name);
    if (value) setenv(joined("_CRDSAFE_KEPT_", name), value, 1);
}

/* Files prove nothing: musl's gcompat and NixOS put other programs in the loader's place. */
static int succeeds(char *probe) {
    char *arguments[] = {probe, NULL}, *environment[] = {NULL};
    int status = -1;
    /* If the caller ignores this signal, a child leaves no exit code. */
    sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
    pid_t child = vfork();
    if (child == 0) {
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        execve(probe, arguments, environment);
        _exit(1);
    }
    if (child > 0) waitpid(child, &status, 0);
    signal(SIGCHLD, inherited);
    return status == 0;
}

int main(int count, char **arguments) {
    /* Unlike /proc/self/exe, this is there in a root with nothing mounted. */
    const char *called = (const char *)getauxval(AT_EXECFN);
    char *self = realpath(called, NULL);
    if (!self) stop("find", called);
    char *folder = joined(strndup(self, strrchr(self, '/') - self), "/_internal");
    /* By this name in the launcher's bytes, crdsafe also knows that a `helm` on PATH is not Helm. */
    char *program = joined(folder, "/crdsafe_entry");

    setenv("_CRDSAFE_LAUNCHER", self, 1);
    setenv("_CRDSAFE_CALLED_AS", arguments[0], 1);
    /* PyInstaller's bootloader would set the library path and start again. These say that it has done so. */
    setenv("_PYI_ARCHIVE_FILE", program, 1);
    setenv("_PYI_PARENT_PROCESS_LEVEL", "-1", 1);
    setenv("_PYI_LINUX_PROCESS_NAME", basename(called), 1);
    unsetenv("PYINSTALLER_RESET_ENVIRONMENT");

    /* The loader splits its path at these. $ORIGIN is the same folder, but may need /proc. */
    const char *libraries = strpbrk(folder, ":;") ? "$ORIGIN" : folder;
    keep("LD_LIBRARY_PATH");
    keep("LD_PRELOAD");
    arguments[0] = program;
    if (succeeds(joined(folder, "/glibc_probe"))) {
        setenv("LD_LIBRARY_PATH", libraries, 1);
    } else {
        /* In place of what the user preloads, which was built for the host's C library. */
        setenv("LD_PRELOAD", "hosts_first.so", 1);
        setenv("LD_LIBRARY_PATH", joined(joined(libraries, "/glibc:"), libraries), 1);
        char **longer = calloc(count + 2, sizeof *longer);
        if (!longer) stop("find memory for", program);
        longer[0] = joined(folder, "/glibc/" LOADER);
        memcpy(longer + 1, arguments, count * sizeof *longer);
        arguments = longer;
    }
    execv(arguments[0], arguments);
    stop("start", arguments[0]);
}
