/* `nvpathctl doctor`: asks agent/doctor, and shows its findings. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/preflight.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/client.h"
#include "agent/ctl/doctor/doctor.h"
#include "agent/ctl/show.h"

#define DAEMON_TIMEOUT (3 * SEC)
#define SAMPLE_MIN (100 * MSEC)
#define TEXT_COLUMN 10

json_object *run_doctor(const struct invocation *invocation, struct cause *cause)
{
    json_object *arguments = invocation->request;
    struct doctor_request request = {
        .volume = get_optional_text(arguments, "volume"),
        .config_file = get_optional_text(arguments, "config"),
        .state_dir = get_optional_text(arguments, "state-dir"),
        .sample = get_member(arguments, "sample")
                      ? max_u64(get_number(arguments, "sample"), SAMPLE_MIN)
                      : DOCTOR_DEFAULT_SAMPLE,
    };
    json_object *status =
        client_status(invocation->runtime_dir, NULL, DAEMON_TIMEOUT, &request.status_trouble);

    if (get_flag(status, "ok"))
        request.status = status;
    else if (status)
        cause_set(&request.status_trouble, -EIO, "%s", get_text(status, "error"));
    preflight_raise_limits(); /* so that a connect meets the same limits as in nvpathd */

    json_object *answer = doctor_examine(&doctor_this_host, &request, cause);

    json_object_put(status);
    return answer;
}

static struct phrase heading_of(json_object *check)
{
    const char *volume = get_text(check, "volume");
    const char *subject = get_text(check, "subject");
    struct phrase heading = phrase("%s%s%s%s%s", get_text(check, "group"), subject[0] ? " " : "",
                                   subject, !volume[0] ? "" : (subject[0] ? " of " : " "), volume);

    if (get_member(check, "copy"))
        text_append(heading.text, sizeof(heading.text), ", copy %s", get_text(check, "copy"));
    heading.text[0] = (char)toupper((unsigned char)heading.text[0]);
    return heading;
}

static void show_check(struct screen *screen, json_object *check)
{
    struct phrase remedy = phrase("%s", get_text(check, "remedy"));
    enum tone tone = member_is(check, "result", "warn") ? TONE_WARNING : TONE_PLAIN;

    if (member_is(check, "result", "fail"))
        tone = TONE_BAD;
    screen_item(screen, TEXT_COLUMN, get_text(check, "result"), tone, "%s: %s",
                get_text(check, "check"), get_text(check, "value"));
    remedy.text[0] = (char)toupper((unsigned char)remedy.text[0]);
    if (remedy.text[0])
        screen_text(screen, TEXT_COLUMN, TONE_PLAIN, "-> %s", remedy.text);
}

void show_doctor(struct screen *screen, json_object *answer)
{
    json_object *summary = get_member(answer, "summary");
    struct phrase shown = {""};

    if (!summary)
        return;
    for (size_t i = 0; i < get_count(answer, "checks"); i++) {
        json_object *check = get_item(answer, "checks", i);
        struct phrase heading = heading_of(check);

        if (strcmp(heading.text, shown.text) != 0) {
            if (i > 0)
                fputc('\n', screen->out);
            screen_text(screen, 0, TONE_STRONG, "%s", heading.text);
            shown = heading;
        }
        show_check(screen, check);
    }
    fputc('\n', screen->out);
    screen_text(screen, 0, get_number(summary, "fail") ? TONE_BAD : TONE_STRONG,
                "%" PRIu64 " pass, %" PRIu64 " warn, %" PRIu64 " fail, %" PRIu64 " unknown",
                get_number(summary, "pass"), get_number(summary, "warn"),
                get_number(summary, "fail"), get_number(summary, "unknown"));
    (void)fflush(screen->out); /* before the line on standard error that a failure adds */
}
