from kiosko_dq.reports.price_report import PriceReport
from kiosko_dq.services import price_queries
from tests.services.review_shop import ReviewShop, make_timed_sale
from tests.services.shop import load_snapshot


def test_chart_prefers_the_largest_amount_to_the_largest_deviation(home):
    shop = ReviewShop(home)
    undercharged_sale = make_timed_sale("C", product_id="P004", unit_price="1.50", quantity="20")
    result = shop.check(
        "14.csv", [make_timed_sale("A"), make_timed_sale("B", unit_price="6.00"), undercharged_sale]
    ).result
    rule_set = shop.contract_file.load()
    report = PriceReport.from_result(
        result, price_queries.load_price_book([result], rule_set, load_snapshot(home)), rule_set
    )
    assert report.select_chart_points(0.5, max_products=1)["product"].to_list() == ["P004"]
