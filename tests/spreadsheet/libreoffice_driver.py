"""Opens files in LibreOffice Calc, types into cells and saves them. Run by Debian's own Python.

The one argument is JSON: the locale, a profile directory, and for each file its edits and copies.
It prints each file's header, as Calc split it.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import uno
from com.sun.star.beans import PropertyValue
from com.sun.star.connection import NoConnectException

LANGUAGES = {"en-US": (1033, 44), "de-DE": (1031, 59)}
SETTINGS = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Setup/L10N"><prop oor:name="ooSetupSystemLocale">
<value>{}</value></prop></item></oor:items>"""


def to_properties(**values):
    return [PropertyValue(Name=name, Value=value) for name, value in values.items()]


def connect_to_office(pipe):
    local = uno.getComponentContext()
    resolver = local.ServiceManager.createInstance("com.sun.star.bridge.UnoUrlResolver")
    for _ in range(600):
        try:
            remote = resolver.resolve(f"uno:{pipe}StarOffice.ServiceManager")
            return remote.createInstance("com.sun.star.frame.Desktop")
        except NoConnectException:
            time.sleep(0.1)
    raise TimeoutError("LibreOffice did not start.")


def edit_file(desktop, locale, path, edits, copies):
    language, separator = LANGUAGES[locale]
    csv = {"FilterName": "Text - txt - csv (StarCalc)"}
    # As Calc's dialog offers it: commas, semicolons and tabs all split.
    dialog = csv | {"FilterOptions": f"44/59/9,34,76,1,,{language},false,true"}
    import_options = dialog if path.endswith(".csv") else {}
    book = desktop.loadComponentFromURL(
        Path(path).as_uri(), "_blank", 0, to_properties(Hidden=True, **import_options)
    )
    sheet = book.Sheets[0]
    header = [name for column in range(30) if (name := sheet[0, column].String)]
    for row, name, typed in edits:
        sheet[row, header.index(name)].FormulaLocal = typed
    for copy in copies:
        export_options = csv | {"FilterOptions": f"{separator},34,76,1,,{language},false,true,true"}
        if copy.endswith(".xlsx"):
            export_options = {"FilterName": "Calc MS Excel 2007 XML"}
        book.storeToURL(Path(copy).as_uri(), to_properties(**export_options))
    book.close(True)
    return header


def main(locale, profile, files):
    Path(profile, "user").mkdir(parents=True)
    Path(profile, "user/registrymodifications.xcu").write_text(SETTINGS.format(locale))
    pipe = f"pipe,name=kiosko{os.getpid()};urp;"
    command = ["soffice", "--headless", f"-env:UserInstallation={Path(profile).as_uri()}"]
    with subprocess.Popen([*command, f"--accept={pipe}"], stdout=subprocess.DEVNULL):
        desktop = connect_to_office(pipe)
        try:
            print(json.dumps([edit_file(desktop, locale, **file) for file in files]))
        finally:
            desktop.terminate()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
