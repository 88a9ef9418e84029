"""Loops and branches that differ from member to member, on arrays and in kernels."""

import numpy as np
import pytest

from riemopt.compiler import compiling, jit, when, while_loop

from .cases import assert_close


def has_passes_left(state):
    return state[2] > 0


def fibonacci_step(state):
    previous, current, left = state
    return current, previous + current, left - 1


def negated(a):
    return -a


@jit
def signed_fibonacci(ones, turns):
    previous = while_loop(has_passes_left, fibonacci_step, (ones, ones, turns))[0]
    return when(turns > 4, negated, previous)


@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("size", [2, 50])
def test_each_member_takes_its_own_turns(kernel, size, send, built):
    """The two numbers start as one array, which Triton must still carry as two variables."""
    turns, answers = np.array([3, 0, 9, 1, 5, 2]), np.array([3, 1, -55, 1, -8, 2])
    with compiling(kernel):
        result = signed_fibonacci(*send(np.ones((6, size)), turns))
    assert_close(result, np.outer(answers, np.ones(size)))
    assert len(built) == kernel
