/* The proxy's ports and the broker's replication port listen on every interface, and no setting changes that.
   Preloaded into those JVMs, which are kept to IPv4, this turns a bind to any address into one to loopback. */
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t length) {
    struct sockaddr_in local;
    if (address && address->sa_family == AF_INET && length >= sizeof local) {
        local = *(const struct sockaddr_in *)address;
        if (local.sin_addr.s_addr == htonl(INADDR_ANY)) {
            local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
            return syscall(SYS_bind, socket, &local, sizeof local);
        }
    }
    return syscall(SYS_bind, socket, address, length);
}
