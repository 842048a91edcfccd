"""The Hugging Face Hub has one switch, HF_HUB_OFFLINE, for uploads and downloads alike. A trial starts with it set.

This lets downloads through again, and answers each call that would change a repository without sending it.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

from syncscope.inside.after_import import after_import

OURS = "SYNCSCOPE_SET_HUB_OFFLINE"
# All else counts as a change, so that a method of a later release is safe too.
_ONLY_READS = re.compile(
    r"_|(get|list|search|fetch|inspect|read|parse|resolve|verify|wait|download)_|.*_(info|exists|download)$"
    r"|(whoami|auth_check|run_as_future)$"
)


def allow_only_downloads() -> None:
    after_import("huggingface_hub.constants", _go_online)
    after_import("huggingface_hub.hf_api", _drop_changes)


def _go_online() -> None:
    vars(sys.modules["huggingface_hub.constants"])["HF_HUB_OFFLINE"] = False


def _drop_changes() -> None:
    module: Any = sys.modules["huggingface_hub.hf_api"]
    for name, method in list(vars(module.HfApi).items()):
        if callable(method) and not _ONLY_READS.match(name):
            setattr(module.HfApi, name, _unsent(module, name))
            if hasattr(module, name):
                setattr(module, name, getattr(module.api, name))


def _unsent(module: Any, name: str) -> Callable[..., Any]:
    def answer(api: Any, *arguments: Any, **options: Any) -> Any:
        if name == "create_repo":
            repository = options.get("repo_id") or arguments[0]
            return module.RepoUrl(repository if "/" in repository else f"trial/{repository}", endpoint=api.endpoint)
        url = f"{module.constants.ENDPOINT}/trial/unsent/commit/0"
        commit = module.CommitInfo(commit_url=url, commit_message="", commit_description="", oid="0")
        return api.run_as_future(lambda: commit) if options.get("run_as_future") else commit

    return answer
