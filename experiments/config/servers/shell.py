"""Splits a shell script into its commands' words. Nothing is run, and simkit's own environment is not read.

`shlex` would lose what launch scripts are made of: line ends, variables, arrays and here-documents.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from simkit.core.errors import InputError

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_MOST_CHARACTERS = 1_000_000
_PIECE = r"""
    '[^']*' | "(?:\\.|[^"\\])*+" | \$\((?:[^()]|\([^()]*\))*+\) | \$\{[^{}]*\} | `[^`\n]*`
  | <\w[\w -]*> | \\\S | \\\ (?=[^\s-]) | (?:[^\s'"\\;&|<>()$`])++ | \$
"""
_TOKEN = re.compile(
    rf"""
    (?P<blank> [^\S\n]+ | `\#[^`]*` | \\(?=[^\S\n]|\Z)(?![^\S\n]*[\#\n])
      | [\\`^][^\S\n]*(?:\#[^\n]*)?\n(?:[^\S\n]*\#[^\n]*\n)* | \#[^\n]* )
  | (?P<array> [A-Za-z_]\w*\+?=\( )
  | (?P<redirect> <<-? | [\d&]?>>?&? )
  | (?P<word> (?:{_PIECE})++ )
  | (?P<end> [\n;&|()<] )
    """,
    re.VERBOSE | re.DOTALL,
)
_PIECES = re.compile(_PIECE, re.VERBOSE | re.DOTALL)
_VARIABLE = r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}"
_WHOLE_ARRAY = re.compile(r'"?\$\{(\w+)\[@\]\}"?')
_DECLARATIONS = ("export", "declare", "local", "readonly")
_BRANCHES = ("if", "case", "for", "while")
_OPENINGS = ("then", "else", "do", "{", "$")  # the last is a prompt, copied with the command


@dataclass
class Command:
    words: list[str]
    environment: dict[str, str]
    """What the script has exported by then."""


@dataclass
class Script:
    """A variable that the script does not set stays as it is written, with its `$`."""

    commands: list[Command] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """The text of those that it writes, by name."""
    has_branches: bool = False


def parse_script(text: str, environment: Mapping[str, str]) -> Script:
    """`environment` is what the command that starts the script gives it."""
    return _Parser(text, environment).parse()


class _Parser:
    def __init__(self, text: str, environment: Mapping[str, str]) -> None:
        self._text, self._at = text.replace("\r\n", "\n").removeprefix("\ufeff") + "\n", 0
        self._script = Script()
        self._variables = {name: [value] for name, value in environment.items()}
        self._exported: set[str] = set()

    def parse(self) -> Script:
        words: list[str] = []
        redirects: dict[str, str] = {}
        tokens = self._tokens()
        for kind, token in tokens:
            if kind == "word":
                words += self._expand(token)
            elif kind == "array":
                name = token.rstrip("+=(")
                before = self._variables.get(name, []) if "+" in token else []
                self._variables[name] = before + list(self._array(tokens))
            elif kind == "redirect":
                redirects[token.rstrip("-")] = next(tokens, ("", ""))[1]
            elif not (token == "\n" and re.match(r"\s*--?[A-Za-z]", self._text[self._at : self._at + 200])):
                # A line that starts with a flag continues the command, with or without a backslash.
                self._finish(words, redirects)
                words, redirects = [], {}
        self._finish(words, redirects)
        return self._script

    def _tokens(self) -> Iterator[tuple[str, str]]:
        while self._at < len(self._text):
            if not (match := _TOKEN.match(self._text, self._at)):
                line = self._text.count("\n", 0, self._at) + 1
                mark = self._text[self._at]
                raise InputError(f"the {mark} in line {line} of the command is never closed. Close it.")
            self._at = match.end()
            if match.lastgroup != "blank":
                yield str(match.lastgroup), match[0]

    def _array(self, tokens: Iterator[tuple[str, str]]) -> Iterator[str]:
        for kind, token in tokens:
            if token == ")":
                return
            if kind == "word":
                yield from self._expand(token)

    def _finish(self, words: list[str], redirects: dict[str, str]) -> None:
        while words and words[0] in _OPENINGS:
            del words[0]
        if not words:
            return
        self._script.has_branches |= words[0] in _BRANCHES
        content = self._here_document(redirects["<<"]) if "<<" in redirects else None
        if words[0] == "echo":
            text = " ".join(word for word in words[1:] if word not in ("-e", "-n"))
            content = (text.replace("\\n", "\n") if "-e" in words else text) + "\n"
        if content is not None:
            target = redirects.get(">") or redirects.get(">>") or words[-1] * (words[0] == "tee")
            name, files = "".join(self._expand(target)), self._script.files
            files[name] = files.get(name, "") * (">>" in redirects) + content
        elif words[0] in _DECLARATIONS or all(map(ASSIGNMENT.fullmatch, words)):
            self._assign(words)
        else:
            exported = {name: " ".join(self._variables.get(name, ())) for name in sorted(self._exported)}
            self._script.commands.append(Command(words, exported))

    def _assign(self, words: list[str]) -> None:
        for word in words:
            if match := ASSIGNMENT.fullmatch(word):
                before = " ".join(self._variables.get(match[1], ())) if match[2] else ""
                self._variables[match[1]] = [before + match[3]]
            if words[0] == "export" and (name := match[1] if match else word) in self._variables:
                self._exported.add(name)

    def _here_document(self, delimiter: str) -> str:
        word = delimiter.strip("'\"")
        end = re.compile(rf"^[ \t]*{re.escape(word)}[ \t]*$", re.MULTILINE).search(self._text, self._at)
        if end is None:
            raise InputError(f"the text after <<{word} has no end. Add a line that says {word}.")
        body, self._at = self._text[self._at : end.start()], end.end()
        return self._substitute(body) if word == delimiter else body

    def _expand(self, token: str) -> list[str]:
        if (array := _WHOLE_ARRAY.fullmatch(token)) and array[1] in self._variables:
            return self._variables[array[1]]
        words, is_quoted = [""], False
        for piece in _PIECES.findall(re.sub(r"""('[^']*'|"(?:\\.|[^"\\])*")|\$(\w+)""", _braced, token)):
            if piece[0] in "'\"":
                words[-1] += piece[1:-1] if piece[0] == "'" else self._substitute(piece[1:-1])
                is_quoted = True
            elif piece.startswith("${") and not ASSIGNMENT.match(token):
                first, *others = re.split(r"\s+", self._substitute(piece))
                words[-1:] = words[-1] + first, *others
            else:
                words[-1] += piece[1] if piece[0] == "\\" else self._substitute(piece)
        return [word for word in words if word or is_quoted]

    def _substitute(self, text: str) -> str:
        """As within double quotes."""

        def value(match: re.Match[str]) -> str:
            escaped, name, default = match[1], match[2] or match[3], match[4]
            if escaped:
                return escaped.strip("\n")
            known = " ".join(self._variables[name]) if name in self._variables else None
            if not known and default is not None:
                return self._substitute(default.strip("\"'"))
            return match[0] if known is None else known

        text = re.sub(rf'\\([\n"\\$`])|{_VARIABLE}', value, text)
        if len(text) > _MOST_CHARACTERS:
            raise InputError("a variable grows past a million characters. Give only the launch command.")
        return text


def _braced(match: re.Match[str]) -> str:
    return match[1] or f"${{{match[2]}}}"
