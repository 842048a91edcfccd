"""The syncscope tab in TensorBoard.

TensorBoard imports this module at every start, and stops if the import fails. So it imports nothing at the top
that could be missing.
"""

import logging
from importlib.util import find_spec
from wsgiref.types import WSGIApplication

from tensorboard.plugins import base_plugin

from syncscope.errors import missing_extra


class SyncscopeLoader(base_plugin.TBLoader):  # type: ignore[misc]
    def load(self, context: base_plugin.TBContext) -> base_plugin.TBPlugin | None:
        if find_spec("flask") is None:
            logging.getLogger(__name__).warning("%s", missing_extra("The syncscope tab", "tensorboard"))
            return None
        return _Plugin(context)


class _Plugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "syncscope"

    def __init__(self, context: base_plugin.TBContext) -> None:
        from syncscope.web.logdirs import Logdirs, parse_logdirs
        from syncscope.web.tab import create_tab

        self._logdirs = Logdirs(parse_logdirs(context.logdir, getattr(context.flags, "logdir_spec", None)))
        self._logdirs.watch()
        self._app = create_tab(self._logdirs, f"/data/plugin/{self.plugin_name}")

    def get_plugin_apps(self) -> dict[str, WSGIApplication]:
        return {"/internal/app.js": self._app, "/internal/*": self._app}

    def is_active(self) -> bool:
        self._logdirs.refresh_soon()
        return bool(self._logdirs.choices)

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/internal/app.js", tab_name="syncscope")
