"""The service's error replies, as Python's errors."""

import json
import re

from stitchfs.errors import ConflictError, Refused, failure
from stitchfs.http.messages import Response, Transient
from stitchfs.options.spelling import spelled
from stitchfs.runtime.forking import delaying_forks

NO_BUCKET = "No such bucket"
_NO_MESSAGE = "The request failed"

_SECRETS = re.compile(r"(upload_id=|Bearer |(?i:-encryption-key)[\"']?[:=] ?[\"']?)[^\s&\"']+|(://)[^\s/]+(?=@)")
_CORRUPT = re.compile(r"crc32c|checksum|hash", re.IGNORECASE)
# Policies answer 412 too, with the same reason: only the message tells them apart.
_PRECONDITION = re.compile(rf"pre-?condition|^{_NO_MESSAGE}$", re.IGNORECASE)
_HELD = re.compile(r"is under active [\w-]+ hold", re.IGNORECASE)
_ONE_NAME = re.compile(r"exceed\w* the rate limit|folder operation")


class Overloaded(Transient):
    """Too much is being asked of a bucket."""


class NameBusy(Transient):
    """One name was written a moment ago. That is no reason to slow the bucket."""


def refusal(response: Response, subject: object, advice: str = "") -> Exception:
    return error_for(response.status, *_explanation(response), f"HTTP {response.status}", subject, advice)


def error_for(status: int, message: str, reason: str, code: str, subject: object, advice: str) -> Exception:
    """`code` is the status as the protocol that was spoken has it."""
    cause = f"{message} ({code})"
    if status == 429 and _ONE_NAME.search(message):
        return NameBusy(cause)
    if status in (429, 503):
        return Overloaded(cause)
    if status == 408 or (status >= 500 and status != 501):
        return Transient(cause)
    if status == 409 and "was edited during the operation" in message:  # other 409s are permanent
        return Transient(cause)
    if status == 400 and _CORRUPT.search(message) and "match" in message.lower():
        return Transient(f"The upload did not match its checksum: {cause}", corrupt=True)
    # By the text too, since a download's error has no reason. Other statuses' texts quote the object's name.
    if reason == "userProjectMissing" or (status == 400 and "requester pays" in message.lower()):
        return failure(PermissionError, subject, f"{cause}; pass {spelled('requester_pays', 'PROJECT')}")
    if status == 403 and (reason == "retentionPolicyNotMet" or _HELD.search(message)):
        return failure(PermissionError, subject, cause)  # no other login would help
    if status in (401, 403):
        return failure(PermissionError, subject, f"{cause}; {advice}" if advice else cause)
    if status == 404:
        no_bucket = message.lower().startswith("the specified bucket does not exist")
        return failure(FileNotFoundError, subject, NO_BUCKET if no_bucket else "No such file or directory")
    if status == 412 and reason != "orgPolicyConstraintFailed" and _PRECONDITION.search(message):
        return failure(ConflictError, subject, "The object is not at the generation that was required")
    error = failure(Refused, subject, cause)
    error.status = status
    return error


def redacted(text: str) -> str:
    """Others' words, less any token, key, upload session or proxy password that they quote."""
    return _SECRETS.sub(r"\1\2[hidden]", text)


def _explanation(response: Response) -> tuple[str, str]:
    try:
        error = json.loads(response.body)["error"]
        message, reason = str(error["message"]), (error.get("errors") or [{}])[0].get("reason", "")
    except (ValueError, LookupError, TypeError, AttributeError):  # downloads and proxies answer in HTML
        with delaying_forks():
            from html import unescape  # its tables take long to load

        message, reason = unescape(response.body.decode(errors="replace")), ""
    return redacted(" ".join(message.split()))[:500].rstrip(".") or _NO_MESSAGE, reason
