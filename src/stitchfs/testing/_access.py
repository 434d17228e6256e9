"""Bearer tokens and what they may do."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from stitchfs.testing import _roles as roles
from stitchfs.testing._messages import ApiError, Caller, Request, invalid
from stitchfs.testing._rules import WEEK, parse_timestamp


@dataclass(frozen=True)
class _Grant:
    permissions: tuple[str, ...]
    prefix: str
    expires: float


class Access:
    """Lets everyone do everything until the first grant."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._grants: dict[str | None, list[_Grant]] = {}
        self._enforced = False

    def grant(self, token: str | None, permissions: Iterable[str], prefix: str, life: float | None) -> None:
        expires = math.inf if life is None else self._now() + life
        expanded = tuple(permission for name in permissions for permission in roles.expand(name))
        self._grants.setdefault(token, []).append(_Grant(expanded, prefix, expires))
        self._enforced = True

    def revoke(self, token: str | None) -> None:
        self._grants.pop(token, None)

    def authenticate(self, request: Request) -> None:
        if "X-Goog-Date" in request.query:
            self._check_signed_url(request)
        if self._enforced:
            if not self._current_grants(token := self._caller(request)):
                raise _unauthenticated(request)
            request.caller = self._as_caller(token)

    def allows(self, request: Request, permission: str, name: str = "") -> bool:
        return not self._enforced or self._as_caller(self._caller(request)).may(permission, name)

    def is_public(self, name: str) -> bool:
        """Whether a grant lets anyone read the object. That nothing is enforced does not make it public."""
        return None in self._grants and self._as_caller(None).may("storage.objects.get", name)

    def require(self, request: Request, permission: str, name: str = "") -> None:
        if not self.allows(request, permission, name):
            raise denied(permission)

    def require_payer(self, request: Request) -> None:
        """Enforce the rules of a requester-pays bucket."""
        if self._enforced and self._caller(request) is None:
            raise _unauthenticated(request)
        in_header = "X-Goog-Date" not in request.query and request.headers.get("x-goog-user-project")
        if not (request.query.get("userProject") or in_header):  # a signed URL must itself name the project
            message = "Bucket is a requester pays bucket but no user project provided."
            raise ApiError(400, "userProjectMissing", message)
        # This permission is held on a project, so any prefix will do.
        prefixes = [grant.prefix for grant in self._current_grants(self._caller(request))] or [""]
        if not any(self.allows(request, "serviceusage.services.use", prefix) for prefix in prefixes):
            raise denied("serviceusage.services.use")

    def _check_signed_url(self, request: Request) -> None:
        life = request.number("X-Goog-Expires") or 0
        if life > WEEK:
            raise invalid("A signed URL lasts for seven days at most.")
        if self._now() > parse_timestamp(request.query["X-Goog-Date"]) + life:
            raise ApiError(400, "expiredToken", "The signed URL has expired.")

    def _caller(self, request: Request) -> str | None:
        """A signed URL acts as its signer, if that account has had a grant."""
        signer = request.query.get("X-Goog-Credential", "").partition("/")[0]
        return signer if signer and signer in self._grants else _token(request)

    def _as_caller(self, token: str | None) -> Caller:
        grants = tuple((each, grant.prefix) for grant in self._current_grants(token) for each in grant.permissions)
        return Caller(f"user-{token or 'anonymous'}", grants)

    def _current_grants(self, token: str | None) -> list[_Grant]:
        return [grant for grant in self._grants.get(token, []) if grant.expires > self._now()]


def denied(permission: str) -> ApiError:
    message = f"The caller does not have {permission} access to the resource (or it may not exist)."
    return ApiError(403, "forbidden", message)


def _token(request: Request) -> str | None:
    header = request.headers.get("authorization")
    if not header:
        return None
    scheme, _, token = header.partition(" ")
    return token if scheme.lower() == "bearer" else header


def _unauthenticated(request: Request) -> ApiError:
    challenge = {"WWW-Authenticate": "Bearer"}
    if _token(request) is None:
        return ApiError(401, "required", "Anonymous caller does not have access to the resource.", challenge)
    return ApiError(401, "authError", "Invalid Credentials", challenge)
