"""How Hypothesis builds handlers. A choice that is listed twice comes up more often."""

import hypothesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.workers.replay.generated.handlers import Call, Child, Each, Fork, Handler, If, Nested, Stamped, Try, Wait
from tests.workers.replay.generated.together import GIVE_UP, WAYS


def _one(*choices):
    return st.sampled_from(choices)


_VALUES = _one("item", "same", "results", "item", "results", "uuid", "now", "outside")
_WAYS = _one(*WAYS, "race", "gather")


def _calls(kind, *faults):
    return st.builds(
        Call,
        kind=st.just(kind),
        name=_one("a", "a", "b"),
        of=_VALUES,
        form=_one("arguments", "partial", "closure", "method"),
        key=_one(None, None, "before", "inside"),
        fault=_one(*[None] * 6, "once", "always", *faults),
        takes=_one(0, 0.004, 0.03),
    )


_LEAVES = {
    "step": _calls("step", "permanent"),
    "effect": _calls("effect", "no reply"),
    "wait": st.builds(Wait, _one("sleep", "signal", "nap", "long nap")) | st.builds(Wait, st.just("approval"), _VALUES),
    "child": st.builds(Child, _VALUES, st.booleans()),
    "stamped": st.just(Stamped()),
}


@st.composite
def _blocks(draw, size):
    """`size` bounds its calls, and so the number of its crash points."""
    block = []
    while size:
        block.append(draw(_nodes(share := size - draw(st.integers(0, size - 1)))))
        size -= share
    return block


@st.composite
def _nodes(draw, size):
    if size == 1:
        return draw(_LEAVES[draw(_one("step", "effect", "wait", "step", "effect", "wait", "child", "stamped"))])
    first = draw(st.integers(1, size - 1))
    one, other, most = _blocks(first), _blocks(size - first), _blocks(size - 1)
    match draw(_one("fork", "each", "if", "try", "nested", "fork", "limit")):
        case "fork":
            return Fork(draw(_WAYS), [draw(one), draw(other)])
        case "limit":
            return Fork(draw(_one(*GIVE_UP)), [draw(most)], draw(st.booleans()))
        case "each":
            return Each(draw(_blocks(size // 2)), draw(_one("fixed", "reordered", "others")), draw(st.none() | _WAYS))
        case "if":
            return If(draw(_one("results", "outside", "patched")), draw(most), draw(st.just([]) | other))
        case "try":
            body, rest = draw(one), draw(other)
            return draw(_one(Try(body, handle=rest), Try(body, finish=rest), Try(body, [], rest)))
    return Nested(draw(most), draw(_VALUES))


_HANDLERS = st.builds(
    Handler, st.integers(2, 8).flatmap(_blocks), _one(True, True, False), st.none() | st.integers(1, 4)
)
_STRIDE = 5  # Hypothesis follows a handler with several that are much like it


def sample(seed, count):
    handlers = []

    @hypothesis.seed(seed)
    @settings(max_examples=count * _STRIDE, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(_HANDLERS)
    def collect(handler):
        handlers.append(handler)

    collect()
    return handlers[::_STRIDE]
