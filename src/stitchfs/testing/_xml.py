"""The part of the XML API that signed URLs, obstore and the SDK's transfer manager use."""

import base64
import secrets
from collections.abc import Iterable
from email.utils import parsedate_to_datetime
from itertools import pairwise
from urllib.parse import quote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from stitchfs.testing import _rules as rules
from stitchfs.testing._content import Content
from stitchfs.testing._downloads import checksum_header, find_media, hashes, media_reply
from stitchfs.testing._drafts import draft_requested
from stitchfs.testing._listing import Query, page_limit, read_page
from stitchfs.testing._messages import ApiError, Json, Reply, Request, integer, invalid, text_reply
from stitchfs.testing._model import Bucket, Draft, Object
from stitchfs.testing._objects import delete_found
from stitchfs.testing._pending import XmlUpload
from stitchfs.testing._store import Store

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_META = "x-goog-meta-"
_MAX_PARTS = 10_000
_MIN_PART_BYTES = 5 * 2**20
_ERROR_CODES = {
    "invalid": "InvalidArgument",
    "notFound": "NoSuchKey",
    "forbidden": "AccessDenied",
    "conditionNotMet": "PreconditionFailed",
    "requestedRangeNotSatisfiable": "InvalidRange",
}


def error_reply(error: ApiError) -> Reply:
    code = _ERROR_CODES.get(error.reason, error.reason[:1].upper() + error.reason[1:])
    return _reply(f"<Error>{_elements(Code=code, Message=error.message)}</Error>", error.status)


def download(store: Store, request: Request) -> Reply:
    obj, caching = find_media(store, request)
    rules.check_preconditions(_conditions(request), obj)
    rules.check_etag(request.headers, _etag(obj))
    _check_dates(request, int(obj.created))
    reply = media_reply(request, obj, _etag(obj), caching)
    for key, value in obj.fields.get("metadata", {}).items():
        reply.headers[_META + quote(key, safe="")] = rules.CONTROL_CHARACTERS.sub(" ", value)
    return reply


def list_objects(store: Store, request: Request) -> Reply:
    get = request.query.get
    after = get("start-after")
    query = Query(get("prefix", ""), get("delimiter", ""), start=after + "\0" if after else "")
    bucket = store.enter(request, "objects.list", query.prefix)
    if get("list-type") != "2":
        raise invalid("The emulator models XML listings only with list-type=2.")
    page = read_page(bucket, query, get("continuation-token"), page_limit(store, request.number("max-keys")))
    count, truncated = len(page.objects) + len(page.prefixes), "true" if page.token else "false"
    body = [_elements(Name=bucket.name, Prefix=query.prefix, KeyCount=count, IsTruncated=truncated)]
    if page.token:
        body.append(_elements(NextContinuationToken=page.token))
    body += (
        f"<Contents><Key>{escape(obj.name)}</Key><Generation>{obj.generation}</Generation>"
        f"<LastModified>{rules.timestamp(obj.created)}</LastModified><ETag>{_etag(obj)}</ETag>"
        f"<Size>{obj.listed.size}</Size></Contents>"
        for obj in page.objects
    )
    body += (f"<CommonPrefixes>{_elements(Prefix=prefix)}</CommonPrefixes>" for prefix in page.prefixes)
    return _document("ListBucketResult", body)


def upload(store: Store, request: Request) -> Reply:
    if "x-goog-copy-source" in request.headers:
        raise invalid("The emulator does not model XML copies.")
    bucket = store.enter(request, "objects.create", request.name)
    draft = _draft(bucket, request)
    md5 = _verify(store, request)
    store.check_write(bucket, request.name, _conditions(request), store.may_overwrite(request))
    return Reply(headers=_written(store.write(bucket, draft, request.body, md5)))


def delete(store: Store, request: Request) -> Reply:
    obj = store.enter(request, "objects.delete", request.name).find(request.name, request.number("generation"))
    rules.check_preconditions(_conditions(request), obj)
    return delete_found(store, request, obj)


def start_upload(store: Store, request: Request) -> Reply:
    bucket = store.enter_to_create(request)
    upload_id = secrets.token_hex(16)
    store.xml_uploads[upload_id] = XmlUpload(bucket.name, _draft(bucket, request))
    body = _elements(Bucket=bucket.name, Key=request.name, UploadId=upload_id)
    return _document("InitiateMultipartUploadResult", [body])


def upload_part(store: Store, request: Request) -> Reply:
    _, pending = _pending(store, request)
    number = request.number("partNumber") or 0
    if not 1 <= number <= _MAX_PARTS:
        raise invalid(f"The part number must be from 1 to {_MAX_PARTS}.")
    md5 = _verify(store, request)
    tag = base64.b64decode(md5).hex() if md5 else f"{request.body.crc32c:032x}"
    pending.parts[number] = tag, request.body
    return Reply(headers={"ETag": f'"{tag}"', "x-goog-hash": hashes(request.body, md5)})


def finish_upload(store: Store, request: Request) -> Reply:
    bucket, pending = _pending(store, request)
    try:
        listed = [
            (integer(part.findtext("{*}PartNumber"), "PartNumber"), part.findtext("{*}ETag", "").strip('"'))
            for part in ElementTree.fromstring(request.body.read())
        ]
    except ElementTree.ParseError:
        raise ApiError(400, "malformedXML", "The list of parts is not well-formed XML.") from None
    if not listed or any(n not in pending.parts or pending.parts[n][0] != tag for n, tag in listed):
        raise ApiError(400, "invalidPart", "A listed part was not uploaded, or has another ETag.")
    if any(earlier[0] >= later[0] for earlier, later in pairwise(listed)):
        raise ApiError(400, "invalidPartOrder", "The parts are not in ascending order.")
    pieces = [pending.parts[number][1] for number, _ in listed]
    if any(piece.size < _MIN_PART_BYTES for piece in pieces[:-1]):
        raise ApiError(400, "entityTooSmall", "A part other than the last is smaller than 5 MiB.")
    # The service ignores preconditions on a multipart upload.
    store.check_write(bucket, request.name, {}, store.may_overwrite(request))
    obj = store.write(bucket, pending.draft, Content.join(pieces), None)
    del store.xml_uploads[request.query["uploadId"]]
    body = _elements(Bucket=bucket.name, Key=obj.name, ETag=_etag(obj))
    reply = _document("CompleteMultipartUploadResult", [body])
    reply.headers |= _written(obj)
    return reply


def cancel_upload(store: Store, request: Request) -> Reply:
    _pending(store, request)
    del store.xml_uploads[request.query["uploadId"]]
    return Reply(204)


def _conditions(request: Request) -> Json:
    return {
        "ifGenerationMatch": request.headers.get("x-goog-if-generation-match"),
        "ifMetagenerationMatch": request.headers.get("x-goog-if-metageneration-match"),
    }


def _check_dates(request: Request, modified: int) -> None:
    def moment(header: str) -> float | None:
        try:
            return parsedate_to_datetime(request.headers[header]).timestamp()
        except (KeyError, ValueError):
            return None

    if (limit := moment("if-unmodified-since")) is not None and modified > limit:
        raise rules.precondition_failed()
    if (limit := moment("if-modified-since")) is not None and modified <= limit:
        raise rules.not_modified()


def _draft(bucket: Bucket, request: Request) -> Draft:
    headers = request.headers
    resource: Json = {key: headers.get(header.lower()) for key, header in rules.HEADER_FIELDS.items()}
    resource["metadata"] = {key.removeprefix(_META): headers[key] for key in headers if key.startswith(_META)}
    resource["storageClass"] = headers.get("x-goog-storage-class")
    kms_key = headers.get("x-goog-encryption-kms-key-name")
    return draft_requested(bucket, request, resource, kms_key=kms_key)


def _verify(store: Store, request: Request) -> str | None:
    claims = [*rules.hash_header(request.headers), ("md5", request.headers.get("content-md5"))]
    return rules.verify(request.body, claims, store.settings.md5)


def _pending(store: Store, request: Request) -> tuple[Bucket, XmlUpload]:
    bucket = store.enter_to_create(request)
    pending = store.xml_uploads.get(request.query["uploadId"])
    if pending is None or (pending.bucket, pending.draft.name) != (request.bucket, request.name):
        raise ApiError(404, "noSuchUpload", "The requested upload was not found.")
    return bucket, pending


def _etag(obj: Object) -> str:
    return f'"{base64.b64decode(obj.md5).hex() if obj.md5 else obj.generation}"'


def _written(obj: Object) -> dict[str, str]:
    return {
        "ETag": _etag(obj),
        "x-goog-generation": str(obj.generation),
        "x-goog-metageneration": str(obj.metageneration),
        **checksum_header(obj, obj.md5),
    }


def _elements(**values: object) -> str:
    return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for tag, value in values.items())


def _document(root: str, body: Iterable[str]) -> Reply:
    return _reply(f'<{root} xmlns="{_NAMESPACE}">{"".join(body)}</{root}>')


def _reply(text: str, status: int = 200) -> Reply:
    return text_reply(f"<?xml version='1.0' encoding='UTF-8'?>{text}", "application/xml; charset=UTF-8", status)
