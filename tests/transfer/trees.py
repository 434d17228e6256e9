"""Trees of files, on the disk and in the server, as dicts. A name that ends in a slash is an empty folder."""

import os


def write_tree(root, files):
    for name, data in files.items():
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(data)
    return root


def read_tree(root):
    found = {}
    for folder, folders, files in os.walk(root):
        prefix = "" if folder == str(root) else os.path.relpath(folder, root).replace(os.sep, "/") + "/"
        found |= {prefix + name: (root / prefix / name).read_bytes() for name in files}
        if prefix and not (folders or files):
            found[prefix] = b""
    return found


def seed(server, objects, bucket="bkt"):
    for name, data in objects.items():
        server.put(f"{bucket}/{name}", data)


def contents(server, bucket="bkt"):
    return {name: server.get(f"{bucket}/{name}") for name in server.names(bucket)}


def numbered(count, prefix=""):
    return {f"{prefix}{index:04}": b"%d" % index for index in range(count)}
