"""The predefined roles, as far as their permissions bear on the calls that the server has."""


def _permissions(**verbs: str) -> tuple[str, ...]:
    return tuple(f"storage.{resource}.{verb}" for resource, listed in verbs.items() for verb in listed.split())


_SEE_FOLDERS = _permissions(folders="get list", managedFolders="get list")
_CHANGE_FOLDERS = _SEE_FOLDERS + _permissions(folders="create delete rename", managedFolders="create delete")
_OBJECT_USER = _CHANGE_FOLDERS + _permissions(objects="get list create delete update move restore createContext")
_ACLS = _permissions(objects="getIamPolicy setIamPolicy")
_BUCKET_WRITER = _CHANGE_FOLDERS + _permissions(buckets="get", objects="list create delete restore createContext")

_ROLES = {
    "roles/storage.objectViewer": _SEE_FOLDERS + _permissions(objects="get list"),
    "roles/storage.objectCreator": _permissions(
        objects="create createContext", folders="create", managedFolders="create"
    ),
    "roles/storage.objectUser": _OBJECT_USER,
    "roles/storage.objectAdmin": _OBJECT_USER + _ACLS,
    "roles/storage.legacyObjectReader": _permissions(objects="get"),
    "roles/storage.legacyObjectOwner": _permissions(objects="get update createContext") + _ACLS,
    "roles/storage.legacyBucketReader": _SEE_FOLDERS + _permissions(buckets="get", objects="list"),
    "roles/storage.legacyBucketWriter": _BUCKET_WRITER,
    "roles/storage.legacyBucketOwner": (
        _BUCKET_WRITER + _permissions(buckets="update", bucketOperations="*", managedFolders="*")
    ),
    "roles/storage.bucketViewer": _permissions(buckets="get list"),
    "roles/storage.admin": ("storage.*",),
    "roles/serviceusage.serviceUsageConsumer": ("serviceusage.services.use",),
}


def expand(name: str) -> tuple[str, ...]:
    """The permissions that a role or a single permission stands for."""
    if not name.startswith("roles/"):
        return (name,)
    if name not in _ROLES:
        raise ValueError(f"unknown role {name!r}: choose from {', '.join(_ROLES)}")
    return _ROLES[name]
