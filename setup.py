"""Compiles the engine with mypyc, where that is possible. `pyproject.toml` has all else.

SIMKIT_COMPILE=0 skips the compiling, and SIMKIT_COMPILE=1 makes its failure an error.
"""

import ast
import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

COMPILED = (
    "core/clock.py",
    "core/compiling.py",
    "core/fleet/*.py",
    "core/schedule/*.py",
    "core/state/**/*.py",
    "core/timing/*.py",
    "policies/parts.py",
    "policies/*/*_planner.py",
    "policies/engines/sglang_scheduler/*.py",
    "policies/engines/vllm_modes.py",
)
# mypyc cannot compile pydantic's classes, and gains nothing where code only wires others up or calls NumPy.
INTERPRETED = ("__init__.py", "kv/settings.py", "build.py", "cache.py", "column.py", "read_only.py")
# Other packages' types would only add checks, and are not there when pip builds.
MYPY_FLAGS = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
GROUP = "simkit.core.compiled"
CHOICE = os.environ.get("SIMKIT_COMPILE")


def compiled_files():
    files = (file for pattern in COMPILED for file in sorted(Path("simkit").glob(pattern)))
    return [file for file in files if not any(map(file.match, INTERPRETED))]


def help_texts(sources):
    """The docstring, and any signature, of each module, class and function, by its owner and name."""
    docs, signatures = {}, {}
    for source in sources:
        module = ast.parse(source.read_bytes())
        for owner in (module, *(node for node in module.body if isinstance(node, ast.ClassDef))):
            name = getattr(owner, "name", source.stem)
            docs[name, None] = ast.get_docstring(owner)
            for member in (member for member in owner.body if isinstance(member, ast.FunctionDef)):
                docs[name, member.name] = ast.get_docstring(member)
                arguments = [argument.arg for argument in member.args.args]
                required = len(arguments) - len(member.args.defaults)
                shown = [*arguments[:required], *(f"{argument}=..." for argument in arguments[required:])]
                signatures[name, member.name] = f"{member.name}({', '.join(shown)})\n--\n\n"
    return docs, signatures


def restore_help(c_file, sources):
    """mypyc drops docstrings, and a policy's author needs `help(simkit.Step)`."""
    docs, signatures = help_texts(sources)
    function = r"_(?P<owner>[^\W_]+)___(?P<name>[a-z]+(_[a-z]+)*),\s+METH_[A-Z_ |]+, PyDoc_STR\("

    def put(texts, before, replaced=""):
        def text(match):
            return match[1] + json.dumps(texts.get((match["owner"], match.groupdict().get("name"))) or "")

        c_file.write_text(re.sub(f"({before}){replaced}", text, c_file.read_text()))

    put(signatures, function, "NULL")  # mypyc gives none where a default is a function
    put(docs, function + '".*"')
    put(docs, r'tp_doc = PyDoc_STR\("(?P<owner>\w+)\(.*"')
    put(docs, r"\(getter\)\w*___(?P<owner>[A-Z][^\W_]+)_get_(?P<name>\w+),\s+NULL, ", "NULL")
    put(docs, r'HEAD_INIT,\s+"[\w.]+\.(?P<owner>\w+)",\s+', "NULL")


def build(extensions, temp, target):
    command = build_ext(Distribution({"ext_modules": extensions}))
    command.build_temp, command.build_lib = str(temp), str(target)
    command.ensure_finalized()
    command.run()


def compile_engine(tree, temp):
    """`tree` is the built one, which has the packages where they are imported from."""
    (temp / "probe.c").write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return 0; }\n")
    build([Extension("probe", [str(temp / "probe.c")])], temp, temp)  # fails early without a compiler
    from mypyc.build import mypycify

    with contextlib.chdir(tree):
        files = compiled_files()
        arguments = [*MYPY_FLAGS, f"--cache-dir={temp / 'mypy'}", *map(str, files)]
        extensions = mypycify(
            arguments, opt_level="2", debug_level="0", group_name=GROUP, target_dir=str(temp)
        )
        for c_file in temp.rglob("__native_*.c"):
            restore_help(c_file, files)
        build(extensions, temp, temp / "lib")
    shutil.copytree(temp / "lib", tree, dirs_exist_ok=True)


class BuildAfresh(build_py):
    """An earlier build's modules would hide the source that has changed since, or outlive it."""

    def run(self):
        shutil.rmtree(Path(self.build_lib, "simkit"), ignore_errors=True)
        super().run()


class CompileIfPossible(build_ext):
    """Without a C compiler, or if anything else fails, the wheel is plain Python."""

    def run(self):
        self.extensions = []
        if CHOICE == "0":
            return
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp:
                compile_engine(Path(self.build_lib).absolute(), Path(temp))
        except (Exception, SystemExit) as error:
            if CHOICE == "1":
                raise
            print(
                f"warning: simkit stays interpreted, as it could not be compiled: {error!r}", file=sys.stderr
            )


is_plain = "editable_wheel" in sys.argv
setup(
    ext_modules=[] if is_plain else [Extension(GROUP, [])],
    cmdclass={"build_py": BuildAfresh, "build_ext": CompileIfPossible},
)
