/* What the operator is told while the labels of two namespaces let neither serve. */
#include <stdio.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/daemon/manager/internal.h"

static struct phrase absence(const struct mirror_manager *manager, enum side side)
{
    const struct cause *problem = &manager->views[side].problem;

    if (side == SIDE_LOCAL && manager->pairing.misfit.error)
        problem = &manager->pairing.misfit;
    return phrase("%.150s", problem->error ? problem->text : "it has no label");
}

/* What is lost if `side` is made to serve. */
static struct phrase describe_loss(const struct mirror_manager *manager, struct pair_ruling ruling,
                                   enum side side)
{
    const char *name = manager_side_name(manager, side);
    const char *other = manager_side_name(manager, other_side(side));

    if (ruling.verdict == PAIR_UNPROVEN)
        return phrase(
            "the %s copy was complete when its label was last written, but the %s copy may "
            "have served alone since; every write from then on would be lost",
            name, other);
    if (ruling.verdict == PAIR_STALE)
        return phrase(
            "the %s copy is STALE: every write since it fell behind would be lost, and it "
            "may be half resynced, so its filesystem would need a check",
            name);
    if (ruling.verdict == PAIR_FORKED)
        return phrase("each copy has served without the other, so whatever only the %s copy has "
                      "would be lost",
                      other);
    return phrase(
        "the labels do not belong to one volume, so whatever the %s copy holds would be lost",
        other);
}

static void explain_refusal(const struct mirror_manager *manager, struct pair_ruling ruling,
                            struct offer *offer)
{
    enum side other = other_side(ruling.side);
    const char *name = manager_side_name(manager, ruling.side);

    if (ruling.verdict == PAIR_UNPROVEN || ruling.verdict == PAIR_STALE)
        snprintf(offer->reason, sizeof(offer->reason),
                 "%.220s. It starts once the %.20s copy is back; if that is gone for good, see "
                 "`nvpathctl mirror accept %s %s`",
                 describe_loss(manager, ruling, ruling.side).text,
                 manager_side_name(manager, other), manager->name, name);
    else
        snprintf(offer->reason, sizeof(offer->reason),
                 "%s; name the one to keep with `nvpathctl mirror accept %s remote|%s`",
                 ruling.verdict == PAIR_FORKED ? "each copy has served without the other"
                                               : "the two labels do not belong to one volume",
                 manager->name, manager->pair.name);
}

void pairing_offer(const struct mirror_manager *manager, struct offer *offer)
{
    struct pair_ruling ruling;
    bool heard = pairing_rule(manager, &ruling);
    enum label_state state = manager->pair.labels[ruling.side]
                                 ? label_note(manager->pair.labels[ruling.side]).state
                                 : LABEL_UNKNOWN;
    const char *text = "reading the labels of both copies";
    struct phrase words;

    offer->state = OFFER_PENDING;
    if (manager->pairing.problem.error) {
        offer->state = OFFER_REFUSED;
        text = manager->pairing.problem.text;
    } else if (heard && ruling.verdict >= PAIR_STALE) {
        offer->state = OFFER_REFUSED;
        explain_refusal(manager, ruling, offer);
        return;
    } else if (heard && ruling.verdict == PAIR_TAKEN && state == LABEL_OWNED) {
        offer->state = OFFER_REFUSED;
        words = phrase("another host has had the volume while this device waited; run `nvpathctl "
                       "detach %s --force`",
                       manager->name);
        text = words.text;
    } else if (heard && ruling.verdict == PAIR_TAKEN) {
        offer->state = state >= LABEL_FOREIGN ? OFFER_REFUSED : OFFER_PENDING;
        text = manager->views[ruling.side].problem.text;
    } else if (heard && ruling.verdict == PAIR_UNSEEN) {
        words = phrase("neither copy can be used. remote: %s %s: %s",
                       absence(manager, SIDE_REMOTE).text, manager->pair.name,
                       absence(manager, SIDE_LOCAL).text);
        text = words.text;
    }
    offer->reason[0] = '\0';
    text_append(offer->reason, sizeof(offer->reason), "%s", text);
}

void pairing_accept(struct mirror_manager *manager, struct call *call, enum side side)
{
    const struct label *label = manager->pair.labels[side];
    struct pair_ruling ruling;
    struct offer offer;

    manager_offer(manager, &offer);
    if (!pairing_rule(manager, &ruling) || ruling.verdict < PAIR_STALE)
        call_fail(call, "there is nothing to choose yet: %s", offer.reason);
    else if (!label || label_note(label).state != LABEL_OWNED)
        call_fail(call, "the %s copy cannot be used: %s", manager_side_name(manager, side),
                  absence(manager, side).text);
    else if (!mirror_copy_name(manager->site.disk))
        call_fail(call, "name the second copy with `mirror = copy:NAME`, and reload");
    else if (manager_device_use(manager) != DEVICE_ABSENT)
        call_fail(
            call,
            "that would change the data under a device; run `nvpathctl detach %s --force` first",
            manager->name);
    else if (!call_flag(call, "force"))
        call_fail(call, "%s. Nothing was changed; add --force to go ahead",
                  describe_loss(manager, ruling, side).text);
    else
        manager->pairing.chosen = SIDE_BIT(side);
    if (!manager->pairing.chosen)
        return;
    manager->command = call;
    manager_look(manager);
}
