"""Finds the server among a script's commands, through whatever wraps it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from simkit.core.errors import InputError
from simkit.core.files import read_text
from simkit.experiments.config.servers.manifests import as_commands
from simkit.experiments.config.servers.shell import ASSIGNMENT, parse_script

_PROGRAMS = {
    "vllm": r"vllm(?:(?:@|==)\S+)? serve|vllm\.entrypoints\.(?:cli\.main serve|[\w.]*api_server)",
    "sglang": r"sglang serve|sglang(?:_router)?\.launch_server",
    "trtllm": r"trtllm-serve(?: serve)?",
    "tgi": r"text-generation-launcher",
}
_IMAGES = {"vllm": "vllm", "sglang": "sglang", "trtllm": "tensorrt.llm", "tgi": "text-generation-inference"}
_STARTS_ITSELF = ("vllm", "tgi")  # the images whose entry point is the server
_CONTAINER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|replace|quiet|publish-all|no-\S+)"
)
_FENCE = re.compile(r"^[ \t]*```\w*[ \t\r]*$", re.MULTILINE)
_MOST_NESTED = 4


@dataclass(frozen=True)
class Launch:
    engine: str = ""
    words: tuple[str, ...] = ()
    """What follows the program's name."""
    environment: dict[str, str] = field(default_factory=dict)
    version: str | None = None
    mounts: dict[str, str] = field(default_factory=dict)
    """For each folder in the container, the host's."""
    files: dict[str, str] = field(default_factory=dict)
    has_branches: bool = False

    def on_host(self, path: str) -> str:
        for inner in sorted(self.mounts, key=len, reverse=True):
            if PurePosixPath(path).is_relative_to(inner):
                outer = re.sub(r"^\$(\(pwd\)|\{?PWD\}?)|^`pwd`", ".", self.mounts[inner])
                outer = re.sub(r"^\$\{?HOME\}?", "~", outer)
                return str(PurePosixPath(outer) / PurePosixPath(path).relative_to(inner))
        return path

    def side_file(self, path: str, folder: Path) -> tuple[str, str]:
        """Its text, and where that is from: the script, the path, or a copy beside the experiment."""
        name = PurePosixPath(path).name
        for written, text in self.files.items():
            if PurePosixPath(written).name == name:
                return text, path
        for file in (folder / Path(self.on_host(path)).expanduser(), folder / name):
            if file.is_file():
                return read_text(file), str(file)
        raise InputError(f"the command reads {path}, which is not here. Copy it to {folder / name}.")


def as_script(text: str, folder: Path) -> str:
    """A script stays as it is. Of a manifest, only the containers that start a server are kept."""
    text = _FENCE.sub("", text)
    if (commands := as_commands(text)) is None:
        return text
    return "\n".join(each for each in commands if any(_launches(each, Launch(), folder, _MOST_NESTED)))


def find_launch(text: str, folder: Path) -> Launch:
    launches = list(_launches(as_script(text, folder), Launch(), folder, _MOST_NESTED))
    if not launches:
        raise InputError(
            "this starts no server that simkit knows: vllm serve, sglang serve, sglang.launch_server, "
            "trtllm-serve or text-generation-launcher. For a start-up log, write {log: FILE}."
        )
    if len(launches) > 1:
        raise InputError(
            f"this starts {len(launches)} servers. Keep one, and give the others their own entries."
        )
    (launch,) = launches
    pinned = re.search(r"\bvllm(?:\[\w+\])?(?:@|==)(\d[\w.]*)", text) if launch.engine == "vllm" else None
    return replace(launch, version=pinned[1]) if pinned else launch


def _launches(text: str, outer: Launch, folder: Path, depth: int) -> Iterator[Launch]:
    script = parse_script(text, outer.environment)
    outer = replace(
        outer, files=outer.files | script.files, has_branches=outer.has_branches or script.has_branches
    )
    for command in script.commands:
        launch = replace(outer, environment=outer.environment | command.environment)
        if command.words[0] not in ("pkill", "pgrep", "grep"):
            yield from _within(command.words, launch, folder, depth)


def _within(words: list[str], launch: Launch, folder: Path, depth: int) -> Iterator[Launch]:
    """Words before the program, such as `sudo` or `srun`, are passed over but for the variables."""
    for index, word in enumerate(words):
        name, rest = word.rpartition("/")[2].lstrip("!"), words[index + 1 :]
        if match := ASSIGNMENT.fullmatch(word):
            launch = replace(launch, environment=launch.environment | {match[1]: match[3]})
        elif name in ("docker", "podman", "nerdctl") and "run" in rest[:2]:
            yield from _container(rest[rest.index("run") + 1 :], launch, folder, depth)
            return
        elif index and re.fullmatch(r"-\w*c", words[index - 1]) and " " in word and depth:
            yield from _launches(word, launch, folder, depth - 1)
            return
        for engine, pattern in _PROGRAMS.items():
            if match := re.match(rf"(?:{pattern})(?!\S)", " ".join([name, *rest[:1]])):
                yield replace(launch, engine=engine, words=tuple(rest[match[0].count(" ") :]))
                return


def _container(words: list[str], outer: Launch, folder: Path, depth: int) -> Iterator[Launch]:
    environment, mounts, entry_point = {}, {}, []
    while words and words[0].startswith("-"):
        option, has_value, value = words.pop(0).partition("=")
        if not (has_value or _CONTAINER_SWITCHES.fullmatch(option)) and words and words[0][:1] != "-":
            value = words.pop(0)
        if option in ("-e", "--env", "--env-file"):
            lines = outer.side_file(value, folder)[0].splitlines() if option == "--env-file" else [value]
            for name, is_set, text in (line.strip().partition("=") for line in lines):
                if is_set or name in outer.environment:
                    environment[name] = text if is_set else outer.environment[name]
        elif option in ("-v", "--volume") and len(parts := re.split(r":(?=/)", value)) > 1:
            mounts[parts[1].partition(":")[0]] = parts[0]
        elif option == "--gpus" and (devices := re.search(r"device=([\d,]+)|^(\d{1,3})$", value)):
            environment["NVIDIA_VISIBLE_DEVICES"] = devices[1] or ",".join(map(str, range(int(devices[2]))))
        elif option == "--entrypoint":
            entry_point = value.split()
    if not words:
        return
    image, *words = words
    engine = next((kind for kind, pattern in _IMAGES.items() if re.search(pattern, image.lower())), "")
    # Other publishers number their images in their own ways.
    tag = re.search(r"(?:vllm/vllm-openai[\w-]*|tensorrt-llm/release):v?(\d+\.\d+[\d.]*\d)", image)
    launch = replace(outer, environment=environment, mounts=mounts, version=tag[1] if tag else None)
    found = list(_within([*entry_point, *words], launch, folder, depth))
    if not found and engine in _STARTS_ITSELF and not entry_point and words[:1] not in (["bash"], ["sh"]):
        found = [replace(launch, engine=engine, words=tuple(words[words[:1] == ["serve"] :]))]
    yield from found
