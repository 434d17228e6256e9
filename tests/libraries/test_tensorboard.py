from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from torch.utils.tensorboard import SummaryWriter


def test_runs_are_read_while_they_are_written(server):
    writers = {run: SummaryWriter(f"gs://bkt/logs/{run}") for run in ("a", "b/nested")}
    board = EventMultiplexer()

    for step in range(4):
        for writer in writers.values():
            writer.add_scalar("loss", 1 / (step + 1), step)
            writer.flush()
        board.AddRunsFromDirectory("gs://bkt/logs").Reload()

        assert board.Runs().keys() == writers.keys()
        for run in writers:
            assert [event.step for event in board.Tensors(run, "loss")] == list(range(step + 1))
    for writer in writers.values():
        writer.close()
