import sys

import fsspec
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._fsspec_filesystem import FsspecWriter
from torch.utils.data import DataLoader, StackDataset

from tests.libraries.workers import Objects, Records, Shards, save_as_rank
from tests.support import MiB, connect, noise

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def weights():
    return {f"layer{n}": torch.rand(500, 100 * (n + 1)) for n in range(6)}


def assert_loads(url, saved):
    loaded = {name: torch.zeros_like(tensor) for name, tensor in saved.items()}
    dcp.load(loaded, checkpoint_id=url)
    torch.testing.assert_close(loaded, saved, rtol=0, atol=0)


def test_save_and_load(server):
    saved = weights()
    with fsspec.open("gs://bkt/model.pt", "wb") as file:
        torch.save(saved, file)

    with fsspec.open("gs://bkt/model.pt") as file:
        torch.testing.assert_close(torch.load(file), saved, rtol=0, atol=0)


@pytest.mark.parametrize(
    "save",
    [
        lambda state, url: dcp.save(state, checkpoint_id=url),
        lambda state, url: dcp.save(state, storage_writer=FsspecWriter(url, thread_count=3)),
        lambda state, url: dcp.async_save(state, checkpoint_id=url).result(),
    ],
    ids=["plain", "threads", "background"],
)
@pytest.mark.filterwarnings("ignore:Detected an existing checkpoint")
def test_a_distributed_checkpoint_is_saved_and_replaced(server, save):
    for saved in (weights(), weights()):
        save(saved, "gs://bkt/step")
        assert_loads("gs://bkt/step", saved)

    assert [name for name in server.names("bkt") if not name.endswith(".distcp")] == ["step/.metadata"]


def test_two_ranks_save_one_checkpoint(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")

    torch.multiprocessing.spawn(save_as_rank, ((tmp_path / "group").as_uri(), "gs://bkt/step"), nprocs=2)

    assert_loads("gs://bkt/step", {f"rank{rank}": torch.full((1000,), rank) for rank in range(2)})


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_a_filesystem_and_an_open_file(server, fs, start):
    records = [noise(20_000, seed) for seed in range(40)]
    fs.pipe({f"bkt/samples/{n:02}": record for n, record in enumerate(records)} | {"bkt/all": b"".join(records)})

    with fs.open("bkt/all") as file:
        samples = StackDataset(Objects(fs, "bkt/samples"), Records(file, 20_000))
        loader = DataLoader(samples, None, num_workers=2, multiprocessing_context=start, collate_fn=tuple)
        for _epoch in range(2):
            assert list(loader) == [(record, record) for record in records]
        assert file.read() == b"".join(records)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_three_epochs_fetch_each_shard_once(server, tmp_path, start):
    shards = [noise(seed * MiB + 1000, seed) for seed in range(6)]
    for number, shard in enumerate(shards):
        server.put(f"bkt/shards/{number}", shard)

    samples = Shards(connect(cache_dir=tmp_path / "cache"), "bkt/shards")
    loader = DataLoader(samples, None, shuffle=True, num_workers=2, multiprocessing_context=start)
    for _epoch in range(3):
        assert sorted(loader, key=len) == shards
    assert sum(request.bytes_out for request in server.requests if request.op == "download") == sum(map(len, shards))


@pytest.mark.parametrize("cache_dir", ["cache", None])
def test_weights_are_mapped_from_a_local_path(server, cache_dir):
    fs, saved = connect(cache_dir=cache_dir), weights()
    fs.pipe("bkt/model.safetensors", safetensors.torch.save(saved))
    with fs.open("bkt/model.pt", "wb") as file:
        torch.save(saved, file)

    with fs.open_region("bkt/model.safetensors") as first, fs.open_region("bkt/model.pt") as second:
        loaded = safetensors.torch.load_file(first.local_path), torch.load(second.local_path, mmap=True)
    for each in loaded:  # the tensors outlive the regions
        torch.testing.assert_close(each, saved, rtol=0, atol=0)
