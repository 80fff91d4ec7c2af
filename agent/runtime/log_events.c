#include "agent/runtime/log_events.h"

#include <syslog.h>

static const struct log_event_info events[LOG_EVENTS] = {
    [LOG_EVENT_NOTE] = {"note", LOG_INFO, "841ff11f7f0c48d69feee275bfcb26d2"},
    [LOG_EVENT_PROBLEM] = {"problem", LOG_ERR, "9c84f29edb6a40e7a0c91eb94f6eca79"},
    [LOG_EVENT_PATH_UP] = {"path-up", LOG_NOTICE, "4e0ca923b65e45ae89c077febee0ecac"},
    [LOG_EVENT_PATH_DOWN] = {"path-down", LOG_WARNING, "d44ab9f54a684fdcb83a218a43bb1dcb"},
    [LOG_EVENT_PATH_UNREACHABLE] = {"path-unreachable", LOG_WARNING,
                                    "45e18247d5e945bfbd39895479092bd7"},
    [LOG_EVENT_PATH_DEGRADED] = {"path-degraded", LOG_WARNING, "2478402591bc4d2481e9f7e2ff8dffda"},
    [LOG_EVENT_PATH_RECOVERED] = {"path-recovered", LOG_NOTICE, "a6fe33f0cea942aabacb5445b22028bc"},
    [LOG_EVENT_TCP_FALLBACK] = {"tcp-fallback", LOG_WARNING, "a4877d555cc141be8d8f9050f9d28d69"},
    [LOG_EVENT_ANA_CHANGE] = {"ana-change", LOG_NOTICE, "b55aac6768cc4e79937d620be91dedd1"},
    [LOG_EVENT_NO_PATH] = {"no-path", LOG_CRIT, "07a75ac0a74241dab0d56b627afc39b0"},
    [LOG_EVENT_CONNECTION_REFUSED] = {"connection-refused", LOG_ERR,
                                      "0ca30f7713b8466eb1f5d91cb6a615b6"},
    [LOG_EVENT_AUTHENTICATION_REFUSED] = {"authentication-refused", LOG_ERR,
                                          "85f1fe1294e14d0b8efdd4db48b7f1a1"},
    [LOG_EVENT_UNEXPECTED_IDENTITY] = {"unexpected-identity", LOG_ERR,
                                       "861df84c875743e29fe1d33a1e621151"},
    [LOG_EVENT_VOLUME_READY] = {"volume-ready", LOG_NOTICE, "c2b3921f7f6b4113bad09e12beb47e8b"},
    [LOG_EVENT_VOLUME_FAILED] = {"volume-failed", LOG_ERR, "59eb4ef3ebd24cbf9a0ef4f4321229d8"},
    [LOG_EVENT_IO_ERROR] = {"io-error", LOG_ERR, "80a709aadcbc4d02bc037eefc6cf09a3"},
    [LOG_EVENT_IO_STALLED] = {"io-stalled", LOG_WARNING, "6cc24b5468c84108ab1cc651c23bc56f"},
    [LOG_EVENT_RESERVATION_CONFLICT] = {"reservation-conflict", LOG_CRIT,
                                        "e5d92558207d444b9293e76726e3b5aa"},
    [LOG_EVENT_IN_DOUBT] = {"in-doubt", LOG_NOTICE, "d96d357be5cc4f0ca8c8db569500c3ec"},
    [LOG_EVENT_COPY_DEMOTED] = {"copy-demoted", LOG_ERR, "4fc3ecae49ac4bd48e0f7053175a5963"},
    [LOG_EVENT_COPY_CHANGED] = {"copy-changed", LOG_ERR, "1e93f15b811841ca8fb09ebbf924f91d"},
    [LOG_EVENT_COPIES_DIFFER] = {"copies-differ", LOG_CRIT, "34ff9be0e7de485fb5d6acd1c4c6e5dc"},
    [LOG_EVENT_RESYNC] = {"resync", LOG_INFO, "ebf679b48d9b4a469aea364ae039c4e5"},
    [LOG_EVENT_IN_SYNC] = {"in-sync", LOG_NOTICE, "5145d3486d8e42dea29ff1f0c042cfe4"},
    [LOG_EVENT_STATE_UNWRITABLE] = {"state-unwritable", LOG_ERR,
                                    "5e8b434edf374084838f4f5f1d30242f"},
    [LOG_EVENT_BASELINE] = {"baseline", LOG_INFO, "fddb66fc919943f2b0c9c2776ce19cdf"},
    [LOG_EVENT_ROLLBACK_PENDING] = {"rollback-pending", LOG_WARNING,
                                    "9a5a4097884e4b74abdbc4a9da9e5c59"},
    [LOG_EVENT_ROLLBACK] = {"rollback", LOG_ERR, "530e91c78161457181f0d6b7514a235a"},
    [LOG_EVENT_ROLLBACK_OBSERVED] = {"rollback-observed", LOG_WARNING,
                                     "31cdd88925ac4fa2bc66b6ea0bd12bb0"},
    [LOG_EVENT_ROLLBACK_REFUSED] = {"rollback-refused", LOG_ERR,
                                    "63d2e900813b4c428e9a253d8cd3ede0"},
    [LOG_EVENT_ROLLBACK_UNAVAILABLE] = {"rollback-unavailable", LOG_WARNING,
                                        "65b6a0de6b4041f7b1e7e626fdba0416"},
    [LOG_EVENT_ROLLFORWARD] = {"rollforward", LOG_NOTICE, "553be5722c824a2ca6dae3a8d5f9e57f"},
    [LOG_EVENT_PAUSE_STORM] = {"pause-storm", LOG_WARNING, "6f0b3c1d9a7e4d52b8c4e1a07d35f926"},
    [LOG_EVENT_METRICS_UNAVAILABLE] = {"metrics-unavailable", LOG_ERR,
                                       "c47a92e05b1f4f6c9d38a6b2e8f1047d"},
};

const struct log_event_info *log_event_info(enum log_event event)
{
    return &events[event];
}
