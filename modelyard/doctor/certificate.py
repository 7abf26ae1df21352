"""The edge's certificate, from the stack's settings or from the edge itself."""

import ssl
from datetime import UTC, datetime

from modelyard.doctor import Finding, host
from modelyard.errors import ModelyardError
from modelyard.process import run
from modelyard.project import StackFile
from modelyard.stackfile.edge import Edge
from modelyard.stackfile.secrets import look_up
from modelyard.validation import Mistake


def check(file: StackFile, edge: Edge) -> Finding:
    def setting(name: str) -> str:
        return run("pulumi", "config", "get", "--non-interactive", "--stack", file.name, "--", name, cwd=file.root)

    try:
        if edge.tls.certificate:
            pem = look_up(("edge", "tls", "certificate"), edge.tls.certificate, file.root, setting).decode("utf-8-sig")
        else:
            pem = ssl.get_server_certificate((edge.host, edge.port), timeout=5)
    except (ModelyardError, Mistake, OSError) as error:
        return Finding("warn", "certificate", f"could not be read: {' '.join(str(error).split())}")
    return host.certificate(pem, datetime.now(UTC))
