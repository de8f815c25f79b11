import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from farm.combos import (
    KNOWN_ARCHS,
    TORCH_BUILDS,
    Arch,
    Minor,
    Runtime,
    Tag,
    WheelName,
    join_archs,
    parse_archs,
    parse_python,
)
from farm.combos.requirements import allows
from farm.combos.wheel_info import WheelInfo
from farm.errors import BadInput


@pytest.mark.parametrize(
    "text", ["8.0", "80", "sm_80", "SM80", " sm 80 ", "A100", "a100", "NVIDIA A100-SXM4-80GB", "compute_80"]
)
def test_every_spelling_of_an_architecture_is_the_same(text):
    assert str(Arch.parse(text)) == "sm80"


@pytest.mark.parametrize(
    ("text", "arch"),
    [
        ("NVIDIA GeForce RTX 4090", "sm89"),
        ("4090", "sm89"),
        ("NVIDIA H100 80GB HBM3", "sm90"),
        ("sm_90a", "sm90"),
        ("12.0", "sm120"),
        ("100", "sm100"),
        ("GFX90A", "gfx90a"),
        ("MI300X", "gfx942"),
    ],
)
def test_gpus_are_known_by_name(text, arch):
    assert str(Arch.parse(text)) == arch


@pytest.mark.parametrize("text", ["11.8", "cu118", "CU118", "118", "cuda 11.8", "11.8.0", "cu11.8"])
def test_every_spelling_of_cuda_is_the_same(text):
    assert str(Runtime.cuda(text)) == "cu118"


@pytest.mark.parametrize("text", ["3.10", "310", "cp310", "py3.10", "Python 3.10.4"])
def test_every_spelling_of_python_is_the_same(text):
    assert parse_python(text) == Minor(3, 10)


@pytest.mark.parametrize(
    ("parse", "text", "names"),
    [
        (Runtime.cuda, "12", "minor"),
        (parse_archs, "8.0+PTX", "PTX"),
        (Arch.parse, "H1000", "H100"),
        (Arch.parse, "8", "8.0"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_fix(parse, text, names):
    with pytest.raises(BadInput, match=names):
        parse(text)


def test_architectures_join_in_rising_order_not_as_text():
    assert str(Tag.parse("cu128sm120sm80sm100.torch2.7")) == "cu128sm80sm100sm120.torch2.7"


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [("sm80", "sm89", True), ("sm86", "sm80", False), ("sm90", "sm120", False), ("gfx908", "gfx90a", False)],
)
def test_code_runs_on_later_gpus_of_its_major_only(code, gpu, runs):
    assert Arch.parse(code).runs_on(Arch.parse(gpu)) is runs


@given(
    build=st.sampled_from(list(TORCH_BUILDS.values())),
    archs=st.sets(
        st.sampled_from([arch for arch in KNOWN_ARCHS if arch.family == "sm"]), min_size=1, max_size=3
    ),
    short=st.booleans(),
    variant=st.sampled_from([None, "hdim64x128", "local0a1b2c3d"]),
    revision=st.integers(0, 3),
)
def test_a_file_name_reads_back_as_what_made_it(build, archs, short, variant, revision):
    tag = Tag(build.runtime, tuple(sorted(archs)), None if short else build.torch, variant)
    name = WheelName(
        "flash-attn", Version("2.7.4.post1"), tag, build.pythons[0], build.glibc, revision=revision
    )
    assert WheelName.parse(str(name)) == name


def test_a_rocm_tag_reads_back():
    assert str(Tag.parse("+rocm6.4gfx90agfx942.torch2.8")) == "rocm6.4gfx90agfx942.torch2.8"


AMD_NUMBERS = st.integers(0x800, 0x9FF) | st.integers(0x1000, 0x12FF)


@given(st.sets(AMD_NUMBERS.map(lambda number: Arch("gfx", number)), min_size=1, max_size=3))
def test_amd_architectures_read_back_whatever_letter_they_end_in(archs):
    archs = tuple(sorted(archs))
    assert parse_archs(join_archs(archs)) == parse_archs(join_archs(archs, "+")) == archs
    tag = Tag(Runtime.rocm("6.4"), archs, Minor(2, 8))
    assert Tag.parse(str(tag)) == tag


def test_gfx90c_is_parted_from_what_follows_it():
    both = parse_archs("gfx90c+gfx942")
    assert parse_archs("gfx90cgfx942") == both
    assert WheelInfo.of(Version("1+rocm6.4gfx90cgfx942.torch2.8")).archs == both
    assert WheelInfo.of(Version("1+rocm6.4.gfx90cgfx942")).archs == both


@pytest.mark.parametrize(
    ("specifier", "version", "allowed"),
    [
        ("==2.11.1", "2.11+cu130", True),
        ("==2.11.1", "2.11.0+cu130", False),
        ("==2.0.1+cu118", "2.0+cu118", True),
        ("==2.0.1+cu118", "2.0+cu117", False),
        (">=3.12.1", "3.12", True),
        (">=3.13", "3.12", False),
    ],
)
def test_a_version_without_its_patch_stands_for_any_patch(specifier, version, allowed):
    assert allows(specifier, version) is allowed
