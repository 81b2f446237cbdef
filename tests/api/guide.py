"""The examples of docs/python.md, each as a whole program."""

import re

from tests.docs.pages import blocks, page

GUIDE = page("docs/python.md")
_START = 'import meshnode\n\nci = meshnode.Client("ci")\n'

# By the heading above them.
EXAMPLES = {
    section.partition("\n")[0]: [code if "import meshnode" in code else _START + code for code in found]
    for section in re.split(r"^#+ (?=[A-Za-z].*\n\n)", GUIDE, flags=re.M)
    if (found := blocks(section, "python"))
}
