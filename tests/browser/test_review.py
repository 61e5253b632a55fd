"""What only a browser can show: clicks in a table, and clicks that come too fast."""

from tests.sales import S04, read_csv
from tests.services.review_shop import ReviewShop


def click_row(tab, index):
    """The list is drawn on a canvas, under a header."""
    table = tab.main.get_by_test_id("stDataFrame").first
    table.hover(position={"x": 150, "y": 65 + 65 * index})
    table.click(position={"x": 150, "y": 65 + 65 * index}, delay=100)
    return tab


def test_a_double_click_decides_one_item_with_the_comment_just_typed(open_dashboard, server):
    shop = ReviewShop(server.home)
    shop.save("s04.csv", read_csv(S04))
    tab = (
        open_dashboard("review")
        .expect_text("4 items are open")
        .expect_row("Out of range in quantity")
    )
    click_row(tab, 0).expect_text("+4,900%, 50× the price).").expect_row("ORD-9509")
    tab.main.get_by_label("Comment").fill("A gift box")
    tab.find_button("Also a normal price").dblclick(delay=60)
    tab.expect_text("1 row released. Revenue rose by 60.00.", "3 items are open")
    log = [(decision.choice, decision.comment) for decision in shop.load_review().decisions.entries]
    assert log == [("normal", "A gift box")]
