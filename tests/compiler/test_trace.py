"""Reading strace's log."""

import pytest

from farm.compiler.cache.trace import Uncacheable, paths_looked_at

# strace writes paths in hex. The compiler is /c, and it looks for /a.
START = '10  execve("\\x2f\\x63", 0x7ffc, 0x7ffd) = 0\n'
LOOK = '10  access("\\x2f\\x61", F_OK)          = -1 ENOENT (No such file or directory)\n'


# strace writes each of these for a program that ends while its threads make calls, as happens under hipcc.
@pytest.mark.parametrize(
    "killed",
    [
        "11  ???(",
        "11  ???()                             = ?\n",
        "11  ???( <unfinished ...>\n11  <... ??? resumed>)                = ?\n",
        "11  ???(12  <... ??? resumed>)                = ?\n",
    ],
)
def test_a_thread_that_is_killed_as_it_enters_a_call_hides_no_other_call(killed):
    log = (START + killed + LOOK).splitlines(keepends=True)
    assert paths_looked_at(log, "/c") == {"/c": True, "/a": False}


def test_a_call_whose_result_is_unknown_makes_the_object_uncacheable():
    with pytest.raises(Uncacheable, match="cannot be read"):
        paths_looked_at([START, '11  access("\\x2f\\x61", F_OK <unfinished ...>\n'], "/c")
