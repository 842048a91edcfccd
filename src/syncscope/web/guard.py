"""Who may talk to `syncscope serve`."""

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from werkzeug.exceptions import Forbidden, HTTPException, Unauthorized
from werkzeug.sansio.request import Request


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


class Guard:
    def __init__(self, host: str, token: str | None, allowed_hosts: Iterable[str] = ()) -> None:
        self._token = token
        self._local = is_loopback(host)
        own = () if self._local else (host, socket.gethostname())
        self._names = {name.lower() for name in (*allowed_hosts, *own)}
        # The cookie stands for the token without revealing it. Cookies ignore ports, so each token has its own.
        self.session = hmac.new((token or "").encode(), b"session", hashlib.sha256).hexdigest()
        self.cookie = f"syncscope-{hashlib.sha256(self.session.encode()).hexdigest()[:8]}"

    def refusal(self, request: Request, *, needs_token: bool = True) -> HTTPException | None:
        host = request.headers.get("Host", "").lower()
        if not self._answers_to(host):
            return Forbidden("This server does not answer to that host name. Add the name with --allow-host.")
        origin = request.headers.get("Origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return Forbidden("Requests from other sites are refused.")
        if needs_token and not self._signed_in(request):
            return Unauthorized("This server needs its token.")
        return None

    def is_token(self, offered: str) -> bool:
        return self._token is not None and _same(offered, self._token)

    def _answers_to(self, host: str) -> bool:
        """A stranger's name that resolves to this machine would let the stranger's pages read the answers."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return name in self._names or is_loopback(name) or (not self._local and _address(name) is not None)

    def _signed_in(self, request: Request) -> bool:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        return (
            self._token is None
            or (scheme.lower() == "bearer" and self.is_token(offered))
            or _same(request.cookies.get(self.cookie, ""), self.session)
        )


def _same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
