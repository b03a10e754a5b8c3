"""The soak's judges can fail: each kind of broken promise is noticed, and so is a leak."""

import random

import pytest

from soak.ledger import Ledger
from soak.resources import Usage, grown

SECONDS = 1800


def published(**options):
    """Three confirmed messages, and one that had no answer."""
    ledger = Ledger("q", **options)
    series = ledger.begin_series()
    sent = ledger.issue(series, 4)
    for number in (1, 2, 3):
        ledger.confirm(series, number)
    return ledger, sent


def settle_queue(deliveries, allowed_repeats=0, **options):
    """A star marks a redelivery, and a bar begins another channel."""
    ledger, sent = published(**options)
    for channel in deliveries.split("|"):
        order = {}
        for word in channel.split():
            ledger.deliver(sent[int(word[0])], word.endswith("*"), order)
    ledger.close(allowed_repeats)


def settle_stream(*readers):
    ledger, sent = published()
    for reader in readers:
        for offset, number in enumerate(reader):
            ledger.read(sent[number], offset)
    ledger.close()


@pytest.mark.parametrize("deliveries", ["1 2 3", "1 2 3 4", "1 3 | 2", "1 2 3 1*", "2* | 1 2 3"])
def test_what_a_queue_may_do_passes(deliveries):
    settle_queue(deliveries)


@pytest.mark.parametrize(
    ("deliveries", "complaint"),
    [("1 3 4", r"lost 1 .*\(0, 2\)"), ("1 2 3 | 2", "twice without"), ("2 1 3", "out of order")],
)
def test_a_loss_a_repeat_or_a_swap_in_a_queue_fails(deliveries, complaint):
    with pytest.raises(AssertionError, match=complaint):
        settle_queue(deliveries)


def test_a_link_may_repeat_within_bounds_but_not_lose():
    settle_queue("1 3 2 3", allowed_repeats=1, may_repeat=True)
    with pytest.raises(AssertionError, match="repeated 2"):
        settle_queue("1 2 3 2 3", allowed_repeats=1, may_repeat=True)
    with pytest.raises(AssertionError, match="lost 1"):
        settle_queue("1 2 2", allowed_repeats=1, may_repeat=True)


def test_a_stream_has_each_message_once_and_in_one_place():
    settle_stream([1, 2], [1, 2, 3])
    for readers, complaint in [([[1, 2]], "lost 1"), ([[1, 2, 2, 3]], "repeated"), ([[1, 2, 3], [1, 3]], "now has")]:
        with pytest.raises(AssertionError, match=complaint):
            settle_stream(*readers)


def test_a_stored_copy_does_not_pass_for_a_redelivery():
    ledger, sent = published()
    with pytest.raises(AssertionError, match="repeated"):
        ledger.check_stored([sent[1], sent[2], sent[2]])


def test_an_invented_or_changed_message_fails():
    ledger, sent = published()
    for body, complaint in [(b"0 5 ", "nobody"), (b"1 1 ", "nobody"), (b"", "nobody"), (sent[1] + b".", "changed")]:
        with pytest.raises(AssertionError, match=complaint):
            ledger.deliver(body, False, {})


def samples(leak):
    """A warm-up, a saw-tooth and spikes, beside what leaks over the whole run."""
    chance = random.Random(0)

    def usage_at(second):
        spike, share = 100 * (chance.random() < 0.1), second / SECONDS
        usual = Usage(min(second, 300) / 3 + spike, 60 + spike, 50 + second % 20)
        return Usage(*(value + share * leaked for value, leaked in zip(usual, leak, strict=True)))

    return [(second, usage_at(second)) for second in range(SECONDS)]


def test_only_a_leak_counts_as_growth():
    assert grown(samples(Usage(0, 0, 0)), SECONDS) == []
    for figure in Usage._fields:
        [complaint] = grown(samples(Usage(0, 0, 0)._replace(**{figure: 100})), SECONDS)
        assert complaint.startswith(figure)
