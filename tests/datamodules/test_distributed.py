import os

import pytest
import torch

from tests.support import (
    LOOPBACK,
    PROJECT,
    SOAK,
    Recorder,
    free_port,
    module,
    python,
    python_ranks,
    same,
    start_python,
    trainer,
)

JOB = PROJECT / "tests/support/distributed_job.py"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]


def one_rank(pets):
    loader = module(pets, batch_size=12).train_dataloader()
    return [*loader, *loader]


def share(batches, rank, ranks):
    return [[member[rank::ranks] for member in batch] for batch in batches]


def check_everything(pets, ranks):
    expected, results = one_rank(pets), [torch.load(f"{rank}.pt") for rank in range(ranks)]
    for rank, result in enumerate(results):
        assert same(result["seen"], share(expected, rank, ranks))
        assert result["packs"] == 1
        assert same(result["plain"], share(expected[:3], rank, ranks))
        for size in (1, 5, 7, 9):
            assert result[size]["metric"] == pytest.approx((size - 1) / 2) == result[size]["logged_epoch"]
        assert any("every rank gets them all" in message for message in result["warnings"])
    assert sorted(index for result in results for batch in result["predicted"] for index in batch) == list(range(7))
    alone = module(pets, batch_size=4, sampling={"per_class": 2}, select={"per_class": 8}, extras=["index"])
    indices = [batch[2]["index"] for batch in alone.train_dataloader()]
    for rank, result in enumerate(results):
        assert same([batch[2]["index"] for batch in result["per class"]], indices[rank::ranks])
        assert [view.shape[2] for view in result["per class"][0][0]] == [16, 8]
        assert len(result["validated"][0][1]) == 5
    validated = torch.cat([batch[2]["index"] for result in results for batch in result["validated"]])
    assert sorted(validated.tolist()) == list(range(36))
    trainer().fit(resumed := Recorder(), datamodule=module(pets, batch_size=12), ckpt_path="saved.ckpt")
    assert same(resumed.seen, expected[4:])


def test_three_ranks_under_ddp(pets):
    python_ranks(3, JOB, pets, 3, 1, timeout=220)
    check_everything(pets, 3)


def run_with_torchrun(pets):
    launch = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    nodes = [start_python(*launch, f"--node-rank={node}", JOB, pets, 2, 2, env=LOOPBACK) for node in (0, 1)]
    try:
        outputs = [node.communicate(timeout=200) for node in nodes]
    finally:
        for node in nodes:
            if node.returncode is None:
                os.killpg(node.pid, 15)
    assert [node.returncode for node in nodes] == [0, 0], outputs


@pytest.mark.soak
def test_two_torchrun_nodes(pets):
    if SOAK:
        run_with_torchrun(pets)
    else:
        python_ranks(2, JOB, pets, 2, 2, nodes=2, timeout=220)
    check_everything(pets, 2)
    assert sorted(torch.load("1.pt")["accelerate"]) == list(range(37))


def test_two_ranks_under_ddp_spawn_with_a_lambda(pets):
    python(JOB, pets, env=LOOPBACK, timeout=220)
    assert all(same(torch.load(f"{rank}.pt")["seen"], share(one_rank(pets), rank, 2)) for rank in (0, 1))


def test_unequal_steps_at_batch_size_1_get_a_warning(pets):
    with pytest.warns(UserWarning, match="rules out"):
        assert len(list(module(valid=pets, batch_size=1, shard=(4, 5)).val_dataloader())) == 7
