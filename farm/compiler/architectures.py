"""A compile for several GPUs as one compile for each, and a compile by way of PTX as its two steps."""

from dataclasses import replace

from farm.catalog import Release
from farm.combos import Arch
from farm.compiler.arguments import CompilerOption
from farm.compiler.wrapper.flags import CompileCommand, target_of

# These say how to read the source or how to compile its host code, and PTX has neither.
_FRONT_END_OPTIONS = {"-c", "-x", "-include", "-I", "-isystem", "-D", "-U", "-std", "-Xcompiler", "-Xcudafe"}
# These say which machine code to make, and how to pack it.
_BACK_END_OPTIONS = {"-gencode", "-Xfatbin", "--compress-mode"}


def one_for_each_arch(call: CompileCommand) -> list[CompileCommand]:
    """Each is exactly the call that a wheel for that architecture alone has, and so shares its object."""
    if len(call.archs) < 2 or not _makes_machine_code(call):
        return [call]
    return [_only_for(arch, call) for arch in call.archs]


def _makes_machine_code(call: CompileCommand) -> bool:
    is_cuda = call.source.endswith(".cu") or CompilerOption("-x", "cu") in call.options
    return call.tool == "nvcc" and is_cuda and not call.is_relocatable


def _only_for(arch: Arch, call: CompileCommand) -> CompileCommand:
    options = (option for option in call.options if option.name != "-gencode" or target_of(option) == arch)
    return replace(call, options=tuple(options), archs=(arch,))


def by_way_of_ptx(call: CompileCommand, release: Release) -> CompileCommand:
    """With its `ptx_arch`, if the recipe asks for that and the call allows it."""
    if not _makes_machine_code(call):
        return call
    gencodes = [option for option in call.options if option.name == "-gencode"]
    # A file that asks for a target such as sm_90a has code that older PTX cannot express.
    if any(str(option.value).endswith(("a", "f")) for option in gencodes):
        return call
    return replace(call, ptx_arch=release.ptx_arch(call.name, call.archs))


def front_end(call: CompileCommand, ptx_arch: Arch) -> CompileCommand:
    """It makes the host object, with PTX in place of machine code. It is the same for every GPU."""
    virtual = f"compute_{ptx_arch.number}"
    options = (
        *(option for option in call.options if option.name not in _BACK_END_OPTIONS),
        CompilerOption("-gencode", f"arch={virtual},code={virtual}"),
        CompilerOption("--no-compress"),  # so that the PTX can be read back
    )
    return replace(call, options=options, archs=(), ptx_arch=None)


def back_end_options(call: CompileCommand) -> tuple[CompilerOption, ...]:
    """With these, nvcc turns PTX into a fat binary. It gives ptxas the flags that a whole compile would."""
    kept = [option for option in call.options if option.name not in _FRONT_END_OPTIONS]
    return (*kept, CompilerOption("--fatbin"))
