"""The home page: whether a saved day or an uploaded file can be trusted."""

from kiosko_dq.errors import AmbiguousFormatError
from kiosko_dq.ui import session, view_results, what_if
from kiosko_dq.ui.components import widgets
from kiosko_dq.ui.contract import alias_offer
from kiosko_dq.ui.scorecard import file_panels, panels, row_panels, save_panels, view_loader

toolbar = widgets.render_title("Scorecard")
selection = session.get_view().selection
if isinstance(read_error := view_results.find_read_error(), AmbiguousFormatError):
    raise read_error.with_traceback(None)
view = view_loader.load_scorecard_view()

if selection:
    file_panels.render_selection_notices(selection)
else:
    save_panels.render_save_outcome()
    save_panels.render_correction_prompts()
    save_panels.render_patch_notices()
what_if.render_notice()
panels.render_banner(view)
panels.render_reasons(view)
panels.render_notes(view)
alias_offer.render_alias_offer()
panels.render_store_coverage(view)
if not selection:
    row_panels.render_encoding_hint()
    save_panels.render_hints()
if view.scorecard.rows:
    panels.render_row_states(view)
# A manager reads a day by store, and an analyst reads a file by dimension.
if view.is_day:
    panels.render_store_table(view)
if view.scorecard.rows:
    panels.render_dimension_tiles(view)
    panels.render_secondary_metrics(view)
if not view.is_day:
    panels.render_store_table(view)

with toolbar:
    row_panels.render_report_download(view)
    if not selection:
        save_panels.render_replace_button()
        save_panels.render_save_button()

panels.render_findings(view)
row_panels.render_quarantined_rows(view)
row_panels.render_row_downloads(view)
if selection:
    file_panels.render_saved_files(selection)
    file_panels.render_control_totals(selection)
else:
    file_panels.render_uploaded_files()
row_panels.render_read_details()
