"""Where the server's warnings and the debug lines go. Nothing is printed until someone adds a handler."""

import logging

log = logging.getLogger("kubectl_crdsafe")
log.addHandler(logging.NullHandler())
