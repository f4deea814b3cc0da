"""StringArray holds a list of strings in two arrays."""

import random

import pytest

from lit_loaders.storage.strings import StringArray


@pytest.mark.parametrize("length", [1, 5, 8, 9, 16, 24])
def test_tail_hashes_are_equal_exactly_where_the_tails_are(length):
    rng = random.Random(length)
    texts = ["".join(rng.choices("ab/", [20, 1, 1], k=rng.randrange(30))) for _ in range(500)]
    hashes = StringArray.of(texts).tail_hashes(length).tolist()
    tails = [text[-length:] for text in texts]
    assert len(set(hashes)) == len(set(tails)) == len(set(zip(hashes, tails, strict=True)))
    assert [StringArray.of([text]).tail_hashes(length).item() for text in texts] == hashes
