"""Findings as CI systems read them."""

import re
from collections import Counter
from xml.etree import ElementTree

from ..markdown import bullets, escaped, table
from .baseline.wording import as_markdown
from .checks import Findings

_ELEMENTS = {"failed": "failure", "error": "error", "invalid": "error", "not_run": "skipped", "unverified": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(command: str, findings: Findings) -> bytes:
    root = ElementTree.Element("testsuites", name=f"edgebake {command}")
    for subject in dict.fromkeys(check.subject for check in findings.checks):
        checks, name = [check for check in findings.checks if check.subject == subject], _legal(subject)
        counts = Counter(_ELEMENTS.get(check.status) for check in checks)
        totals = {"tests": len(checks), "failures": counts["failure"], "errors": counts["error"]}
        totals["skipped"] = counts["skipped"]
        suite = ElementTree.SubElement(root, "testsuite", {"name": name} | {k: str(v) for k, v in totals.items()})
        for check in checks:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=_legal(check.name))
            tag, message = _ELEMENTS.get(check.status), _legal(check.message)
            ElementTree.SubElement(case, tag or "system-out", {"message": message} if tag else {}).text = message
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def job_summary(command: str, findings: Findings) -> bytes:
    rows = [[check.subject, check.name, check.status, check.message] for check in findings.checks]
    parts = [f"## edgebake {command}: {findings.status}"]
    parts += [bullets(f"{name}: {text}" for name, text in findings.decisions.items())] * bool(findings.decisions)
    for name, comparison in findings.baselines.items():
        parts += [f"### {escaped(name)} against its baseline", as_markdown(comparison)]
    parts += ["### Checks"] * bool(findings.baselines) + [table(["Build", "Check", "Status", "Detail"], rows)]
    if findings.bundles:
        parts.append(table(["Archive", "SHA-256"], ([b.archive.name, b.sha256] for b in findings.bundles)))
    elif command == "release":
        parts.append("Nothing was published.")
    parts += [bullets(findings.warnings)] * bool(findings.warnings)
    return ("\n\n".join(parts) + "\n\n").encode(errors="backslashreplace")


def _legal(text: str) -> str:
    """Compilers print escape codes, which XML cannot hold."""
    return _NOT_XML.sub("?", text)
