"""The variables under which every client runs."""

import os

_COMMON = {
    # pip has compiled the peers, but not a checkout, which would be compiled again at every start.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONUNBUFFERED": "",
    "DO_NOT_TRACK": "1",
    "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
    # gcsfs's experimental class calls Google's gRPC hosts whatever the endpoint.
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
    "CLOUDSDK_SURVEY_DISABLE_PROMPTS": "true",
}


def for_endpoint(url: str, scratch: str) -> dict[str, str]:
    """Anonymous, blind to the user's settings, and in contact with nothing but `url`."""
    settings = ("GCS_", "GCSFS_", "FSSPEC_", "GOOGLE_", "CLOUDSDK_", "RCLONE_")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(settings) and not name.lower().endswith("_proxy")
    }
    return {
        **inherited,
        **_COMMON,
        "BENCH_ENDPOINT": url,
        "STORAGE_EMULATOR_HOST": url,
        "NO_GCE_CHECK": "true",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{url}/storage/v1/",
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        "CLOUDSDK_CONFIG": f"{scratch}/gcloud",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        # Even so, gcloud asks the metadata server whether it runs on a VM. Nothing can listen at port 0.
        "GCE_METADATA_ROOT": "127.0.0.1:0",
        "CLOUDSDK_CORE_PROJECT": "bench",
        "RCLONE_CONFIG": f"{scratch}/rclone.conf",
        "RCLONE_GCS_ANONYMOUS": "true",
        "RCLONE_GCS_ENDPOINT": f"{url}/storage/v1/",
    }


def signed_in(anonymous: dict[str, str], key_file: str, token_url: str) -> dict[str, str]:
    """For the commands only: without STORAGE_EMULATOR_HOST, each must be told its endpoint in its own way."""
    dropped = ("STORAGE_EMULATOR_HOST", "CLOUDSDK_AUTH_DISABLE_CREDENTIALS", "RCLONE_GCS_ANONYMOUS")
    return {
        **{name: value for name, value in anonymous.items() if name not in dropped},
        "GOOGLE_APPLICATION_CREDENTIALS": key_file,
        "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE": key_file,
        "CLOUDSDK_AUTH_TOKEN_HOST": token_url,
        "RCLONE_GCS_SERVICE_ACCOUNT_FILE": key_file,
    }


def for_google() -> dict[str, str]:
    """The user's own credentials. Those of a VM come from its metadata server, and need NO_GCE_CHECK=false."""
    on_a_vm = os.environ.get("NO_GCE_CHECK", "").lower() == "false"
    return {
        **os.environ,
        **_COMMON,
        "NO_GCE_CHECK": str(not on_a_vm).lower(),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": str(on_a_vm).lower(),
        "RCLONE_GCS_BUCKET_POLICY_ONLY": "true",
        "RCLONE_GCS_ENV_AUTH": "true",
    }


def endpoint() -> str | None:
    """Where the clients of this process are to connect, if not to Google."""
    host = (os.environ.get("BENCH_ENDPOINT") or os.environ.get("STORAGE_EMULATOR_HOST", "")).strip().rstrip("/")
    return (host if "://" in host else f"http://{host}") if host else None
