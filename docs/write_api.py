"""Write api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import bayesdecide as bd
from bayesdecide.families.coin.fitted import CoinFit
from bayesdecide.families.flexible.fitted import FlexibleFit
from bayesdecide.families.generative.fitted import GenerativeFit
from bayesdecide.sklearn import BayesClassifier

# The package's own layers call these; users have no need to.
INTERNAL = {"adjusted", "as_sampled", "cases_under", "checked", "joint_effect", "of", "policy"}
INTERNAL |= {"portable", "rough_scores", "score_margins", "scores", "set_score_request"}
INTERNAL |= {"without_rows"}


def public(owner: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the documented members of a module or class, and theirs in turn."""
    names = owner.__all__ if isinstance(owner, ModuleType) else vars(owner)
    for name in sorted(
        (n for n in names if not n.startswith("_") and n not in INTERNAL), key=str.lower
    ):
        member = getattr(owner, name)
        if not isinstance(member, ModuleType) and member.__doc__:
            yield f"{prefix}{name}", member
        if isinstance(member, ModuleType) or member in (bd.Fit, bd.Card):
            yield from public(member, f"{prefix}{name}.")


def entry(name: str, member: Any) -> str:
    """Render one docstring: its prose as Markdown, and its numpydoc sections as they are."""
    call = ""
    if inspect.isroutine(member) and callable(member):
        shown = (p for p in inspect.signature(member).parameters.values() if p.name != "self")
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in shown])
        call = f"`{name}{bare}`\n\n"
    prose, *sections = re.split(r"\n\n(?=\w+\n---)", inspect.getdoc(member) or "", maxsplit=1)
    return f"## {name}\n\n{call}{prose}\n" + "".join(f"\n```text\n{s}\n```\n" for s in sections)


def page() -> str:
    members = list(public(bd, ""))
    for kind in (CoinFit, FlexibleFit, GenerativeFit, BayesClassifier):
        members += [(kind.__name__, kind), *public(kind, f"{kind.__name__}.")]
    links = (f"[{name}](#{name.lower().replace('.', '')})" for name, _ in members)
    head = f"# API reference\n\nGenerated from the docstrings.\n\n{' ·\n'.join(links)}\n"
    return "\n".join([head, *(entry(*member) for member in members)])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
