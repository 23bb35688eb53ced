"""Usage, in a new network namespace: name_server.py BUSYBOX NAME COMMAND...

Runs the command while DNS on loopback knows that one name, as 127.0.0.3.
"""

import socket
import struct
import subprocess
import sys
import threading

A, ANSWERED, NO_SUCH_NAME = 1, 0x8180, 0x8183


def serve(server, name):
    known = b"".join(bytes([len(label)]) + label for label in name.encode().split(b".")) + b"\0"
    while True:
        query, client = server.recvfrom(512)
        end = query.index(b"\0", 12) + 1
        found, [kind] = query[12:end] == known, struct.unpack_from("!H", query, end)
        # A pointer to the question's name, then type, class, lifetime and address.
        answers = [struct.pack("!3HIH4B", 0xC00C, A, 1, 60, 4, 127, 0, 0, 3)] if found and kind == A else []
        header = struct.pack("!5H", ANSWERED if found else NO_SUCH_NAME, 1, len(answers), 0, 0)
        server.sendto(b"".join([query[:2], header, query[12 : end + 4], *answers]), client)


if __name__ == "__main__":
    busybox, name, *command = sys.argv[1:]
    subprocess.run([busybox, "ip", "link", "set", "lo", "up"], check=True)
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("127.0.0.1", 53))
    threading.Thread(target=serve, args=(server, name), daemon=True).start()
    sys.exit(subprocess.call(command))
