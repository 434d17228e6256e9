"""What spawned processes import."""

import torch
import torch.distributed.checkpoint as dcp


class Objects(torch.utils.data.Dataset):
    def __init__(self, fs, folder):
        self.fs, self.names = fs, fs.ls(folder)

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return self.fs.cat_file(self.names[index])


class Shards(Objects):
    def __getitem__(self, index):
        with self.fs.open(self.names[index]) as file:
            return file.read(8) + file.read()


class Records(torch.utils.data.Dataset):
    def __init__(self, file, size):
        self.file, self.size = file, size

    def __len__(self):
        return self.file.size // self.size

    def __getitem__(self, index):
        self.file.seek(index * self.size)
        return self.file.read(self.size)


def save_as_rank(rank, group, url):
    torch.distributed.init_process_group("gloo", group, rank=rank, world_size=2)
    dcp.save({f"rank{rank}": torch.full((1000,), rank)}, checkpoint_id=url)
    torch.distributed.destroy_process_group()
