/* A volume's label and reservation, as the running daemon has read them. */
#include "agent/base/fields.h"
#include "agent/base/ownership.h"
#include "agent/ctl/doctor/checks.h"

#define TAKE_IT                                                                                    \
    "run `nvpathctl detach` on the owner and `nvpathctl attach` here. If that host is gone, see "  \
    "`nvpathctl takeover`"

static void check_no_label(const struct examination *exam, const struct volume_config *volume,
                           json_object *status)
{
    const char *advice = get_text(status, "label_advice");

    if (*advice)
        find(exam, "label", RESULT_WARN, advice, "there is none");
    else if (exam->copy && get_number(status, "usable_paths") > 0 &&
             !get_member(get_member(exam->volume_status, "mirror"), "complete"))
        find(exam, "label", RESULT_PASS, NULL, "there is none before the mirror is set up");
    else if (volume->no_label && !exam->copy)
        find(exam, "label", RESULT_PASS, NULL, "there is none, as configured");
    else
        find(exam, "label", RESULT_UNKNOWN, "see `nvpathctl status`", "nvpathd has not read one");
}

/* Another owner is no fault on a host that has detached the volume. */
static enum result foreign_result(const struct examination *exam)
{
    return member_is(exam->volume_status, "state", "detached") ? RESULT_PASS : RESULT_FAIL;
}

static void check_label(const struct examination *exam, json_object *status)
{
    json_object *label = get_member(status, "label");
    const char *remedy = "see `nvpathctl status`";
    enum result result = RESULT_UNKNOWN;

    if (label_is_sound(label)) {
        result = RESULT_PASS;
    } else if (member_is(label, "state", "foreign")) {
        result = foreign_result(exam);
        remedy = TAKE_IT;
    } else if (label_has_failed(label)) {
        result = RESULT_FAIL;
    }
    if (*get_text(label, "reason"))
        remedy = get_text(label, "reason");
    find(exam, "label", result, remedy, "owner: %s", owner_phrase(label).text);
}

static void check_reservation(const struct examination *exam, json_object *status)
{
    json_object *reservation = get_member(status, "reservation");
    bool expected = !exam->storage->no_reservation && get_flag(exam->volume_status, "ready") &&
                    member_is(get_member(status, "label"), "state", "owned");

    if (member_is(reservation, "state", "foreign"))
        find(exam, "reservation", foreign_result(exam), TAKE_IT, "%s",
             reservation_phrase(reservation).text);
    else if (member_is(reservation, "state", "none") && expected)
        find(exam, "reservation", RESULT_WARN,
             "other initiators can write to the namespace. See nvpathd's log for why it has none",
             "the target has reservations, but this host holds none");
    else if (reservation)
        find(exam, "reservation", RESULT_PASS, NULL, "%s", reservation_phrase(reservation).text);
    else if (exam->storage->no_reservation)
        find(exam, "reservation", RESULT_PASS, NULL, "none, as configured");
    else if (get_flag(exam->volume_status, "ready"))
        find(exam, "reservation", RESULT_PASS, NULL, "not in use on this target");
    else
        find(exam, "reservation", RESULT_UNKNOWN, "see `nvpathctl status`",
             "nvpathd has not read one");
}

void check_owner(const struct examination *exam, const struct volume_config *volume)
{
    json_object *status = exam->storage_status;

    /* An older daemon lacks the member, and a volume without a label has null there. */
    if (!json_object_object_get_ex(status, "label", NULL))
        return;
    if (get_member(status, "label"))
        check_label(exam, status);
    else
        check_no_label(exam, volume, status);
    check_reservation(exam, status);
}
