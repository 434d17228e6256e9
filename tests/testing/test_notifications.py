def events(emu):
    seen = [f"{event.event.removeprefix('OBJECT_')} {event.name}" for event in emu.notifications]
    emu.notifications.clear()
    return seen


def test_each_change_is_announced(api, emu):
    emu.put("bkt/unannounced", b"")
    old = api.upload("a").json["generation"]
    assert emu.notifications == [("OBJECT_FINALIZE", "bkt", "a", int(old))]
    api.resumable("a")
    assert api.upload("a", ifGenerationMatch=0).status == 412
    assert events(emu) == ["FINALIZE a", "DELETE a", "FINALIZE a"]
    api.rewrite("a", "b")
    api.move("b", "c")
    api.patch("c", {"contentType": "a/b"})
    assert events(emu) == ["FINALIZE b", "DELETE b", "FINALIZE c", "METADATA_UPDATE c"]
    api.compose("a", ["a", "c", "c"], {"deleteSourceObjects": True})
    api.delete("a")
    api.restore("a", generation=old)
    assert events(emu) == ["DELETE a", "DELETE c", "FINALIZE a", "DELETE a", "FINALIZE a"]


def test_a_versioned_bucket_archives(api, emu, rebuild):
    api.upload("forgotten")
    rebuild(versioning={"enabled": True})
    old, _ = (api.upload("k").json["generation"] for _ in range(2))
    api.delete("k")
    api.delete("k", generation=old)
    assert events(emu) == ["FINALIZE k", "ARCHIVE k", "FINALIZE k", "ARCHIVE k", "DELETE k"]
