import pytest

from kiosko_dq.errors import AmbiguousFormatError, ContractError
from kiosko_dq.profiling.column_names import get_meanings, list_vocabulary
from kiosko_dq.profiling.draft.sample_lines import format_sample_lines
from kiosko_dq.profiling.roles.row_sample import RowSample
from kiosko_dq.services.draft_contracts import draft_from_profile
from tests.profiling.exports import draft_from_csv, make_day, profile_csv, render_csv

PLAIN_LAYOUT = "receipt={order};item={item};qty={qty};price={price};sold={when}"


def infer_layout_roles(layout, lines=None):
    return profile_csv(render_csv(layout, lines)).roles.model_dump(exclude_none=True)


def test_a_word_has_one_meaning_in_all_languages():
    words = list_vocabulary()
    assert [word for word, meaning in words if dict(words)[word] != meaning] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Rechnungsnummer", "order id"),
        ("PRICEEACH", "price unit"),
        ("Nº de la Factura", "order id"),
        ("Цена за ед. (руб)", "price unit"),
        ("商品コード", "product id"),
        ("Product line", "category"),
        ("Country", "address"),
        ("rung_up_at", "time unknown"),
    ],
)
def test_a_name_is_read_word_by_word(name, expected):
    assert get_meanings(name) == set(expected.split())


@pytest.mark.parametrize(
    "header",
    [
        "InvoiceNo,Branch,StockCode,Qty,Price Each,InvoiceDate",
        "Belegnummer,Filiale,Artikelnummer,Menge,Einzelpreis,Datum",
        "ID Pedido,Tienda,Artículo,Cantidad,Precio,Fecha",
        "ORDERNUMBER,SHOP,SKU,UNITS,PRICE,WHEN",
        "Fiş No,Şube,Ürün Kodu,Miktarı,Birim Fiyatı,Tarih",
        "№ чека,Магазин,Код товара,Кол-во,Цена,Дата",
        "주문번호,매장,상품코드,수량,단가,주문일시",
    ],
)
def test_roles_are_found_in_other_languages(header):
    fields = ("order", "shop", "code", "qty", "price", "when")
    names = header.split(",")
    layout = ";".join(f"{name}={{{field}}}" for name, field in zip(names, fields, strict=True))
    expected = ("order", "store", "product", "quantity", "price", "time")
    assert infer_layout_roles(layout) == dict(zip(expected, names, strict=True))


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        pytest.param(
            "x={order};y={when};z={line};u={item};v={price};w={qty}",
            {"order": "x", "time": "y", "product": "u", "price": "v", "quantity": "w"},
            id="names-that-say-nothing",
        ),
        pytest.param(
            "item={item};qty={qty};price={total}",
            {"product": "item", "quantity": "qty", "total": "price"},
            id="a-total-called-price",
        ),
        pytest.param(
            "item={item};qty={qty};amount={price}",
            {"product": "item", "quantity": "qty", "price": "amount"},
            id="a-price-called-amount",
        ),
        pytest.param(
            "qty={qty};price={total}",
            {"quantity": "qty", "total": "price"},
            id="a-total-with-no-product-to-tell-by",
        ),
        pytest.param(
            "amount={qty};rate={price};value={total}",
            {"quantity": "amount", "price": "rate", "total": "value"},
            id="three-that-multiply",
        ),
        pytest.param(
            "item={item};qty={qty};voucher_discount=-{off};revenue={net};tax={price}",
            {"product": "item", "quantity": "qty", "total": "revenue"}
            | {"discount": "voucher_discount"},
            id="a-discount-and-a-tax-are-no-price",
        ),
        pytest.param(
            "item={item};price={price};discount price={price}",
            {"product": "item", "price": "price"},
            id="nor-is-a-price-a-discount",
        ),
        pytest.param(
            "Order Id=3E+16;Check={order};Item Id=3E+16;SKU=;Dish={item};Price={price}",
            {"order": "Check", "product": "Dish", "price": "Price"},
            id="rounded-and-empty-ids",
        ),
        pytest.param(
            "Txn Id={row};Order={order};Item Id=9{row};PLU={code};Item={item};Price={price}",
            {"order": "Order", "product": "PLU", "name": "Item", "price": "Price"},
            id="ids-of-the-line-itself",
        ),
        pytest.param(
            "Ref=W{order};Paid at=^{when};Placed=^{when};Total=^{bill};Name={item};Price={price}",
            {"order": "Ref", "time": "Placed", "product": "Name", "price": "Price"},
            id="an-order's-total-on-its-first-line",
        ),
        pytest.param(
            "Order={order};Total={bill};Item={item};Qty={qty};Item cost={price}",
            {"order": "Order", "product": "Item", "quantity": "Qty", "price": "Item cost"},
            id="or-on-all-its-lines",
        ),
        pytest.param(
            "Fuel item={item};Amount={qty};Price={total}",
            {"product": "Fuel item", "quantity": "Amount", "total": "Price"},
            id="a-total-in-proportion-to-a-quantity-called-amount",
        ),
        pytest.param(
            "item={item};pack=6;state retail={price};crates={qty};takings={total}",
            {"product": "item", "price": "state retail", "quantity": "crates", "total": "takings"},
            id="an-equation-outranks-names",
        ),
        pytest.param(
            "Lines/Order={order};Lines/Product/Name={item};Lines/Base Qty={qty};Lines/Sum={total}",
            {"order": "Lines/Order", "product": "Lines/Product/Name"}
            | {"quantity": "Lines/Base Qty", "total": "Lines/Sum"},
            id="paths-through-records",
        ),
        pytest.param(
            "Shopee={off};Shop borne={line}000;item={item}",
            {"product": "item"},
            id="money-is-never-a-store",
        ),
        pytest.param(
            "store_id={line};store_location=Mall {line}",
            {"store": "store_id", "store_name": "store_location"},
            id="a-store-and-its-name",
        ),
        pytest.param(
            "Customer={order};Category={item};Location=Online;Guests={qty};Exported={when}",
            {},
            id="no-role-is-better-than-a-wrong-one",
        ),
    ],
)
def test_values_decide(layout, expected):
    assert infer_layout_roles(layout) == expected


def test_goods_by_weight_have_a_total():
    lines = [
        line | {"qty": kilos, "total": round(kilos * float(line["price"]), 2)}
        for line in make_day()
        for kilos in [round(0.2 + line["row"] * 0.037, 3)]
    ]
    assert infer_layout_roles("item={item};quantity={qty};price={total}", lines)["total"] == "price"


def test_a_correction_converts_its_column_and_frees_its_old_role():
    text = render_csv("a={code};id={qty};price={price};n=20260814")
    contract = draft_from_csv(
        text, roles={"product": "A", "quantity": "id", "total": "price", "time": "n"}
    )
    assert [column.type for column in contract.columns.values()] == [
        "text",
        "integer",
        "number",
        "date",
    ]
    assert (contract.roles.product, contract.roles.price) == ("a", None)
    assert draft_from_csv(render_csv(PLAIN_LAYOUT), roles={"order": ""}).roles.order is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"price": "item"}, "item cannot be the price.*numbers.*receipt, qty, price"),
        ({"time": "item"}, "item cannot be the time"),
        ({"price": "nope"}, "no column nope"),
        ({"cost": "price"}, "no role cost"),
        ({"price": "qty", "total": "qty"}, "both the price and the total"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(overrides, message):
    with pytest.raises(ContractError, match=message):
        draft_from_csv(render_csv(PLAIN_LAYOUT), roles=overrides)


def test_three_lines_are_read_as_sales_under_any_roles():
    profile = profile_csv(
        render_csv("Order={order};At=^{when};Shop=^{shop};Item={item};Qty={qty};Sum={total}")
    )
    preview = draft_from_profile(profile).preview
    assert tuple(preview.lines[:2]) == (
        "2 × Rye loaf at 4.25, 8.50 in all, at Shop 1, 14 Aug 09:12, order 50100",
        "1 × Bun at 0.95, 0.95 in all, at Shop 1, 14 Aug 09:12, order 50100",
    )
    assert (len(preview.lines), preview.eligible_columns["price"]) == (3, ["Order", "Qty", "Sum"])
    overrides = {"price": "Sum", "store": None, "order": None, "time": None}
    other = draft_from_profile(profile, roles=overrides).preview
    assert other.lines[0] == "2 × Rye loaf at 8.50"


def test_a_preview_shows_an_ambiguous_date_as_written_where_a_draft_asks():
    text = render_csv("item={item};date=08/03/2026")
    profile = profile_csv(text)
    lines = format_sample_lines(RowSample.from_dataset(profile.dataset), profile.roles)
    assert lines[0] == "1 × Rye loaf, 08/03/2026"
    with pytest.raises(AmbiguousFormatError):
        draft_from_csv(text)
