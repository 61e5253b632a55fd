"""The form that drafts a contract for a file that matches no source."""

from tests.ui.app_session import AppSession

TWO_TOTALS = "Receipt,Sold,Item,Subtotal,Grand total\n" + "".join(
    f"R{90_000 + index},2026-08-14 1{index}:00,Mug,{index + 1}.50,{2 * index + 3}.25\n"
    for index in range(4)
)


def test_one_click_settles_a_question_and_the_result_follows():
    session = AppSession().upload(TWO_TOTALS)
    assert "Revenue: 12.00\nOrders: 4\nDays: 2026-08-14" in session.text
    assert "Line total = Grand total: revenue 25.00" in session.text
    session.click("Use this")
    assert "Revenue: 25.00" in session.text
    assert "unconfirmed" not in session.text


def test_the_key_can_be_changed_before_drafting():
    session = AppSession().upload(TWO_TOTALS)
    assert session.find_widget("multiselect", "Key (tells rows apart)").value == ["Receipt"]
    session.set_value("multiselect", "Key (tells rows apart)", ["Sold", "Item"])
    edits = session.click("Draft a contract").app.session_state["state"].contract.edits
    assert edits["day"].contract_file.contract.key.columns == ("Sold", "Item")


def test_one_click_voids_an_unknown_status_and_another_restores_it():
    session = AppSession().upload("Total,Status\n1.50,Paid\n2.50,Paid\n3.00,Lapsed\n")
    assert "No sale where Status is lapsed: revenue 4.00" in session.text
    assert "Revenue: 4.00" in session.click("Use this").text
    assert "Revenue: 7.00" in session.click("Count the excluded lines again").text
