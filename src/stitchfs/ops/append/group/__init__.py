"""`append_mode="group"`: processes share commits through a queue of temporary objects, with no server between them."""
