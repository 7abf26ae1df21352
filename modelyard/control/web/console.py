"""The console's pages and forms."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from modelyard.commands.planning import parse_overrides
from modelyard.control import views
from modelyard.control.logs import log_lines
from modelyard.control.web import context
from modelyard.control.web.access import Caller, Denied
from modelyard.control.web.api import Number
from modelyard.control.web.context import Deployer, Parts, Server, Token, Viewer
from modelyard.errors import ModelyardError
from modelyard.plain import Json

router = APIRouter(include_in_schema=False)
Text = Annotated[str, Form(max_length=8000, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Form()]
_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True, undefined=StrictUndefined
)


def _around_the_change(before: str, after: str) -> tuple[str, str, str, str]:
    """What two values share at the start, what differs in each, and what they share at the end, in whole words."""
    old, new = (re.findall(r'"(?:[^"\\]|\\.)*"|\w+|.', text) for text in (before, after))
    start = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0)
    ends = zip(reversed(old[start:]), reversed(new[start:]), strict=False)
    end = next((at for at, pair in enumerate(ends) if pair[0] != pair[1]), 0)
    parts = old[:start], old[start : len(old) - end], new[start : len(new) - end], old[len(old) - end :]
    return "".join(parts[0]), "".join(parts[1]), "".join(parts[2]), "".join(parts[3])


_templates.globals["around_the_change"] = _around_the_change


def page(template: str, server: Parts, caller: Caller | None, status: int = 200, /, **values: Any) -> HTMLResponse:
    can_deploy = bool(caller and caller.role == "deployer" and server.controller.setup.settings.allow_deploy)
    common = {"caller": caller, "can_deploy": can_deploy, "cluster": caller and views.cluster(server.controller)}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(common | values), status)


def _to(path: str) -> RedirectResponse:
    return RedirectResponse(quote(path), 303)


@router.get("/login")
def login_form(server: Server) -> Response:
    return page("login", server, None, error=None)


@router.post("/login")
def log_in(request: Request, server: Server, username: Text = "", password: Text = "") -> Response:
    try:
        context.log_in(request, response := _to("/"), server, username, password)
    except Denied as denied:
        return page("login", server, None, denied.status, error=str(denied))
    return response


@router.post("/logout")
def log_out(server: Server, _caller: Viewer, token: Token) -> Response:
    server.access.log_out(token)
    return _to("/login")


@router.get("/")
def overview(server: Server, caller: Viewer) -> Response:
    controller = server.controller
    models = views.models(controller) if controller.follower.desired else []
    lists = {"applications": views.applications(controller), "nodes": views.nodes(controller), "models": models}
    return page("overview", server, caller, runs=controller.audit.runs(6), **lists)


@router.get("/applications/{name}")
def application(server: Server, caller: Viewer, name: str) -> Response:
    controller = server.controller
    found = views.application(controller, views.standing_of(controller, name))
    log = "".join(log_lines(controller, name, None, 20, follow=False)) if len(found["services"]) <= 10 else None
    progress = found["run"] and views.run(controller, found["run"])["output"]
    return page(
        "application", server, caller, it=found, log=log, progress=progress, runs=controller.audit.runs(10, name)
    )


@router.post("/applications/{name}")
def act(server: Server, caller: Deployer, name: str, action: Text, fingerprint: Text = "") -> Response:
    if action in ("pause", "resume"):
        server.changes.pause(caller.name, name, action == "pause")
    else:
        server.changes.sync(caller.name, name, fingerprint, prune=action == "prune", retry=action == "retry")
    return _to(f"/applications/{name}")


def _model_page(server: Parts, caller: Caller, name: str, **trial: Any) -> Response:
    controller, stack = server.controller, views.desired_of(server.controller).file.name
    found = views.model(controller, stack, name)
    revisions = views.revisions(controller, name) if controller.look else []
    log = ""
    with suppress(views.Missing):  # the loop has yet to see a model that was just committed
        log = "".join(
            log_lines(controller, views.desired_of(controller).file.names.models, found["service"], 30, follow=False)
        )
    return page(
        "model", server, caller, it=found, revisions=revisions, log=log, **{"prompt": "", "answer": None} | trial
    )


@router.get("/models/{name:path}")
def model(server: Server, caller: Viewer, name: str) -> Response:
    return _model_page(server, caller, name)


@router.post("/models/{name:path}")
def try_model(server: Server, caller: Deployer, name: str, prompt: Text) -> Response:
    views.model(server.controller, views.desired_of(server.controller).file.name, name)
    try:
        answer = server.changes.chat(name, prompt)
    except ModelyardError as error:
        answer = {"error": str(error)}
    return _model_page(server, caller, name, prompt=prompt, answer=answer)


@router.post("/rollback")
def rollback(server: Server, caller: Deployer, release: Text, to: Count, expected: Count) -> Response:
    return _after(server.changes.rollback(caller.name, release, to, expected, ""))


def _after(change: Json) -> Response:
    return _to(f"/runs/{change['run']}" if change["run"] else "/")


@router.get("/catalog")
def catalog(server: Server, caller: Viewer) -> Response:
    return page("catalog", server, caller, models=views.catalog(server.controller))


@router.get("/plan")
def plan_form(server: Server, caller: Deployer, model: str = "", release: str = "") -> Response:
    form = {"model": model, "release": release or model.partition("@")[0], "engine": "", "settings": ""}
    return page("plan", server, caller, form=form, plan=None, diff=None, error=None)


@router.post("/plan")
def plan(
    server: Server, caller: Deployer, release: Text, model: Text = "", engine: Text = "", settings: Text = ""
) -> Response:
    form = {"model": model, "release": release, "engine": engine, "settings": settings}
    try:
        overrides = {key: form[key].strip() for key in ("model", "engine") if form[key].strip()}
        assignments = [line.strip() for line in settings.splitlines() if line.strip()]
        planned = server.changes.plan(release.strip(), overrides | parse_overrides(assignments))
        diff = server.changes.diff(planned["planHash"])
    except ModelyardError as error:
        return page(
            "plan", server, caller, 422, form=form, plan=None, diff=None, error=server.controller.redacted(str(error))
        )
    return page("plan", server, caller, form=form, plan=planned, diff=diff, error=None)


@router.post("/apply")
def apply(server: Server, caller: Deployer, plan: Text, expected: Count, action: Text, note: Text = "") -> Response:
    return _after(server.changes.apply(caller.name, plan, expected, note, is_new=action == "install"))


@router.get("/runs")
def runs(server: Server, caller: Viewer, before: Annotated[int | None, Query(ge=1, lt=2**62)] = None) -> Response:
    return page("runs", server, caller, runs=server.controller.audit.runs(50, None, before))


@router.get("/runs/{number}")
def run(server: Server, caller: Viewer, number: Number) -> Response:
    return page("run", server, caller, it=views.run(server.controller, number))
