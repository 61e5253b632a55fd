"""Drives the dashboard's pages in this process, without a browser."""

import lxml.html
from streamlit.testing.v1 import AppTest

from kiosko_dq.ui.components import widgets

SALES_UPLOADER = "Drop a day's sales"
HEADER = "order_id,store_id,product_id,quantity,unit_price,order_ts\n"
SALE = "A-1,S01,P001,1,0.55,2026-08-20 09:00:00\n"
_TEXT_ELEMENTS = ("subheader", "markdown", "caption", "text", "info", "success", "warning", "error")


class AppSession:
    """One user's session. Each action reruns the page and asserts that it raised nothing."""

    def __init__(self, **url_parameters):
        # On app.py itself, AppTest renders nothing and raises nothing.
        self.app = AppTest.from_string("import app; app.main()", default_timeout=120)
        self.app.query_params.update(url_parameters)
        self.rerun(self.app)

    def rerun(self, action):
        action.run()
        assert not self.app.exception
        return self

    def find_widget(self, kind, label):
        return next(widget for widget in getattr(self.app, kind) if widget.label == label)

    def open_page(self, page):
        return self.rerun(self.app.switch_page(str(widgets.get_page_path(page))))

    def click(self, label):
        return self.rerun(self.find_widget("button", label).click())

    def click_key(self, key):
        return self.rerun(self.app.button(key).click())

    def set_value(self, kind, label, value):
        return self.rerun(self.find_widget(kind, label).set_value(value))

    def upload(self, data, name="day.csv", zone=SALES_UPLOADER):
        content = data.encode() if isinstance(data, str) else data
        return self.rerun(self.find_widget("file_uploader", zone).upload(name, content))

    def upload_all(self, files):
        """Upload several sales files, each a pair of a name and a text."""
        uploads = [(name, text.encode(), "text/csv") for name, text in files]
        return self.set_value("file_uploader", SALES_UPLOADER, uploads)

    def enter_option(self, label, text):
        """Type `text` into a select box that accepts new options."""
        select_box = self.find_widget("selectbox", label)
        select_box.options.append(text)
        return self.rerun(select_box.set_value(text))

    @property
    def button_labels(self):
        return [button.label for button in self.app.button]

    @property
    def tables(self):
        """The cell texts of each HTML table, row by row, without its header."""
        documents = (lxml.html.fromstring(element.proto.body) for element in self.app.get("html"))
        return [
            [[cell.text_content().strip() for cell in row] for row in document.xpath("//tr[td]")]
            for document in documents
            if document.xpath("//table")
        ]

    def find_rows(self, *cells):
        """Return the rows of any HTML table that have all of `cells`."""
        return [row for table in self.tables for row in table if set(cells) <= set(row)]

    @property
    def text(self):
        """The text of the page and of any open dialog, without the sidebar."""
        blocks = (self.app.main, self.app._tree[2])
        elements = [
            element
            for kind in _TEXT_ELEMENTS
            for block in blocks
            for element in getattr(block, kind)
        ]
        return "\n".join(element.value for element in elements)
