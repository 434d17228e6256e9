"""Calls that make an object out of others: compose, rewrite, copy and move."""

import secrets

from stitchfs.testing import _rules as rules
from stitchfs.testing._access import denied
from stitchfs.testing._content import Content
from stitchfs.testing._drafts import draft_requested
from stitchfs.testing._encryption import check_customer_key, customer_key
from stitchfs.testing._messages import ApiError, Json, Reply, Request, Selection, integer, invalid
from stitchfs.testing._model import Bucket, Draft, Object
from stitchfs.testing._pending import Rewrite
from stitchfs.testing._resources import OBJECT_SCHEMA, copy_reply, document_reply, object_resource
from stitchfs.testing._store import Store

REWRITE_SCHEMA: Selection = {
    **dict.fromkeys(["kind", "totalBytesRewritten", "objectSize", "done", "rewriteToken"]),
    "resource": OBJECT_SCHEMA,
}

_MAX_SOURCES = 32
_MAX_COMPONENTS = 2**31 - 1
_MAX_OBJECT_BYTES = 5 * 2**40
_MIB = 2**20
_MAX_SLOW_COPY_BYTES = 2560 * _MIB
_NOT_COPIED = ("acl", "contexts", "temporaryHold", "eventBasedHold", "retention")


def compose(store: Store, request: Request) -> Reply:
    bucket = store.enter_to_create(request)
    body = request.json()
    entries, destination = body.get("sourceObjects"), body.get("destination") or {}
    if not isinstance(entries, list) or not 1 <= len(entries) <= _MAX_SOURCES:
        raise invalid(f"Compose takes from 1 to {_MAX_SOURCES} source objects.")
    if not isinstance(destination, dict):
        raise invalid("The destination must be an object resource.")
    sources = [_compose_source(store, request, bucket, entry) for entry in entries]
    draft = draft_requested(
        bucket,
        request,
        destination,
        acl=request.query.get("destinationPredefinedAcl"),
        kms_key=request.query.get("kmsKeyName"),
    )
    classes = {source.storage_class for source in sources}
    if destination.get("storageClass"):
        classes.add(draft.storage_class)
    if len(classes) > 1:
        raise invalid(f"Compose needs one storage class throughout, but got {', '.join(sorted(classes))}.")
    draft.storage_class = classes.pop()
    _keep_contexts(draft, sources)
    components = sum(source.fields.get("componentCount", 1) for source in sources)
    draft.fields["componentCount"] = min(components, _MAX_COMPONENTS)
    if sum(source.content.size for source in sources) > _MAX_OBJECT_BYTES:
        raise invalid("The composed object would be larger than 5 TiB.")

    store.check_write(bucket, request.name, request.query, store.may_overwrite(request))
    doomed = list(dict.fromkeys(sources)) if body.get("deleteSourceObjects") is True else []
    for source in doomed:
        store.access.require(request, "storage.objects.delete", source.name)
        source.check_removable(store.now())
    for source in doomed:  # first, so that a destination among them is not kept as overwritten
        store.destroy(source)
    return copy_reply(request, store.write(bucket, draft, Content.join(source.content for source in sources), None))


def copy(store: Store, request: Request) -> Reply:
    source, bucket, draft = _plan_copy(store, request, request.number("sourceGeneration"))
    if source.content.size > _MAX_SLOW_COPY_BYTES and not _is_in_place(source, bucket, draft):
        raise ApiError(413, "uploadTooLarge", "The copy could not complete within 30 seconds. Use the Rewrite method.")
    return copy_reply(request, store.write(bucket, draft, source.content, source.md5))


def rewrite(store: Store, request: Request) -> Reply:
    progress = _resume_rewrite(store, request)
    generation = progress.generation if progress else request.number("sourceGeneration")
    source, bucket, draft = _plan_copy(store, request, generation)
    size = source.content.size
    copied = min(size, (progress.copied if progress else 0) + _rewrite_step(request, source, bucket, draft))
    document: Json = {
        "kind": "storage#rewriteResponse",
        "totalBytesRewritten": str(copied),
        "objectSize": str(size),
        "done": copied == size,
    }
    if copied == size:
        result = store.write(bucket, draft, source.content, source.md5)
        document["resource"] = object_resource(request, result, checksums=not result.has_own_key)
    else:
        token = document["rewriteToken"] = secrets.token_urlsafe()
        started = progress.started if progress else store.now()
        store.rewrites[token] = Rewrite(_paths(request), source.generation, started, copied, _bytes_per_call(request))
        if progress:  # gcloud sends the first token with every call, so the service must go on from there too
            store.rewrites[request.query["rewriteToken"]] = store.rewrites[token]
    return document_reply(request, document)


def move(store: Store, request: Request) -> Reply:
    return copy_reply(request, move_object(store, request))


def move_object(store: Store, request: Request) -> Object:
    bucket = store.enter(request, "objects.create", request.name)
    if not store.access.allows(request, "storage.objects.move", request.source_name):
        store.access.require(request, "storage.objects.get", request.source_name)
        store.access.require(request, "storage.objects.delete", request.source_name)
    rules.check_object_name(request.name, bucket.hierarchical)
    if request.name == request.source_name:
        raise invalid("The source and destination of a move must differ.")
    if (source := bucket.live.get(request.source_name)) is None:  # the service is reported to answer this, not 404
        raise denied("storage.objects.move")
    rules.check_preconditions(request.query, source, "ifSource")
    bucket.check_unlocked(source.name)
    store.check_rate(bucket, source.name, "write")
    source.check_removable(store.now())
    store.check_write(bucket, request.name, request.query, store.may_overwrite(request))
    store.note_change(bucket, source.name, "write")
    store.destroy(source)
    draft = Draft(request.name, source.fields, source.storage_class, source.appendable)
    return store.write(bucket, draft, source.content, source.md5)


def _compose_source(store: Store, request: Request, bucket: Bucket, entry: object) -> Object:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise ApiError(400, "required", "Each source object needs a name.")
    store.access.require(request, "storage.objects.get", entry["name"])
    source = bucket.find(entry["name"], integer(entry.get("generation") or 0, "generation"))
    conditions = entry.get("objectPreconditions") or {}
    if not isinstance(conditions, dict):
        raise invalid("objectPreconditions must be an object.")
    rules.check_preconditions({"ifGenerationMatch": conditions.get("ifGenerationMatch")}, source)
    check_customer_key(source, customer_key(request.headers))
    return source


def _plan_copy(store: Store, request: Request, generation: int | None) -> tuple[Object, Bucket, Draft]:
    """Run every check of a copy or rewrite."""
    source_bucket = store.enter(request, "objects.get", request.source_name, request.source_bucket)
    bucket = store.enter_to_create(request)
    if source_bucket.zonal:
        raise rules.zonal_refusal(request.op)
    source = source_bucket.find(request.source_name, generation)
    rules.check_preconditions(request.query, source, "ifSource")
    check_customer_key(source, customer_key(request.headers, of_source=True))
    resource = request.json()
    if not resource.keys() & {*rules.SETTABLE_FIELDS, "storageClass"}:
        resource = {key: value for key, value in source.fields.items() if key not in _NOT_COPIED}
    draft = draft_requested(
        bucket,
        request,
        resource,
        acl=request.query.get("destinationPredefinedAcl"),
        kms_key=request.query.get("destinationKmsKeyName"),
    )
    _keep_contexts(draft, [source])
    if "componentCount" in source.fields:
        draft.fields["componentCount"] = source.fields["componentCount"]
    store.check_write(bucket, request.name, request.query, store.may_overwrite(request))
    return source, bucket, draft


def _keep_contexts(draft: Draft, sources: list[Object]) -> None:
    """Unless the request has some of its own."""
    merged = {key: value for obj in sources for key, value in obj.fields.get("contexts", {}).get("custom", {}).items()}
    if merged and not draft.fields.get("contexts"):
        draft.fields["contexts"] = {"custom": merged}


def _paths(request: Request) -> tuple[str, str, str, str]:
    return request.source_bucket, request.source_name, request.bucket, request.name


def _bytes_per_call(request: Request) -> int | None:
    return request.number("maxBytesRewrittenPerCall")


def _resume_rewrite(store: Store, request: Request) -> Rewrite | None:
    if not (token := request.query.get("rewriteToken")):
        return None
    progress = store.rewrites.get(token)
    if progress is None or progress.paths != _paths(request):
        raise invalid("The rewrite token does not belong to this request.")
    if progress.bytes_per_call != _bytes_per_call(request):
        raise invalid("maxBytesRewrittenPerCall must not change between the calls of one rewrite.")
    if store.now() - progress.started > rules.WEEK:
        raise ApiError(410, "gone", "The rewrite token has expired.")
    return progress


def _rewrite_step(request: Request, source: Object, bucket: Bucket, draft: Draft) -> int:
    """How many bytes one call moves. Where the service must move the bytes, take three calls."""
    limit = _bytes_per_call(request) or _MAX_OBJECT_BYTES
    if limit % _MIB:
        raise invalid("maxBytesRewrittenPerCall must be a multiple of 1 MiB.")
    size = source.content.size
    return min(limit, size if _is_in_place(source, bucket, draft) else size // 3 + 1)


def _is_in_place(source: Object, bucket: Bucket, draft: Draft) -> bool:
    """Whether the service can copy without moving the bytes."""
    return bool(
        source.bucket.fields["location"] == bucket.fields["location"]
        and source.storage_class == draft.storage_class
        and source.fields.get("kmsKeyName") == draft.fields.get("kmsKeyName")
        and source.fields.get("customerEncryption") == draft.fields.get("customerEncryption")
    )
