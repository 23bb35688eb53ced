import pytest

from kubectl_crdsafe.clients.kubeconfig import Target, proxy_for


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.1.2.3", "10.1.2.3", True),
        ("10.1.2.3", "10.1.2.3:443", True),
        ("10.1.2.3:6443", "10.1.2.3:443", False),
        ("10.1.2.3", "2.3", False),
        ("[fd00::1]:6443", "fd00::/8", True),
        ("[fd00::1]:6443", "[fd00:0::1]:6443", True),
        ("[fd00::1]", "fd00::1", True),
        ("[fd00::1]", "10.0.0.0/8,fd00::2", False),
        ("[::1]", "", True),
        ("127.0.0.2", "", True),
        ("localhost", "", True),
        ("example.com", "example.com:443", True),
        ("example.com", ".example.com,*.example.com", False),
        ("api.example.com", "*example.com", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, server, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)

    proxy = proxy_for(Target("test", {"server": f"https://{server}"}, {}, ""))

    assert proxy == ("" if direct else "http://127.0.0.1:1")
