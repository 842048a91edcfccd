"""A rule's own explanation, for the terminal and as Markdown."""

from collections.abc import Iterable

from rich.markdown import Markdown

from syncscope.diagnosis.rule import Rule
from syncscope.render.terminal import table, to_string


def rule_markdown(rule: Rule, level: int = 2, most_examples: int | None = 1) -> str:
    code = [
        f"{label}:\n\n```python\n{snippet}\n```"
        for at, example in enumerate(rule.examples[:most_examples])
        for label, snippet in (("Or, before" if at else "Before", example.before), ("After", example.fixed))
    ]
    head = [f"{'#' * level} {rule.name}", f"**{rule.title}.** Category: `{rule.category}`.", rule.why]
    return "\n\n".join([*head, *code]) + "\n"


def rules_page(rules: Iterable[Rule]) -> str:
    intro = (
        "# Rules\n\n`syncscope explain RULE` prints the same text, with more examples. `python docs/generate.py` "
        "writes this page\nfrom the rules' own files.\n"
    )
    return "\n".join([intro, *map(rule_markdown, rules)])


def explain_text(rule: Rule, width: int, color: bool) -> str:
    page = Markdown(rule_markdown(rule, level=3, most_examples=None), code_theme="ansi_dark")
    return to_string([page], width, color).replace("\n\n\n", "\n\n")


def rule_list(rules: Iterable[Rule], width: int, color: bool) -> str:
    rows = [(rule.name, rule.category, rule.title) for rule in rules]
    return to_string([table(["rule", "category", ""], rows, text_columns=(0, 1, 2))], width, color)
