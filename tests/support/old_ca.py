"""A proxy to the control plane under a CA like that of an early EKS cluster: it has no key identifiers."""

from tests.support.certificates import AT_LOOPBACK, IS_CA, certificate_pem, new_key, server_context
from tests.support.proxy import Proxy


class OldCaProxy(Proxy):
    def credentials(self):
        ca_name, ca_key, key = "CN=kubernetes", new_key(), new_key()
        leaf = certificate_pem("CN=kube-apiserver", key, ca_name, ca_key, AT_LOOPBACK)
        return certificate_pem(ca_name, ca_key, ca_name, ca_key, IS_CA), server_context(leaf, key)
