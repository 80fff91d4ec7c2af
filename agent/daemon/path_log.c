#include "agent/daemon/path_log.h"

#include "agent/runtime/log.h"

static enum log_event failure_event(enum failure_kind kind, enum log_event otherwise)
{
    switch (kind) {
    case FAILURE_REFUSED:
        return LOG_EVENT_CONNECTION_REFUSED;
    case FAILURE_AUTH:
        return LOG_EVENT_AUTHENTICATION_REFUSED;
    case FAILURE_IDENTITY:
        return LOG_EVENT_UNEXPECTED_IDENTITY;
    default:
        return otherwise;
    }
}

void log_path_event(const char *volume, const char *path, const struct path_status *status,
                    enum path_event event, unsigned usable_paths, const char *remedy,
                    const char *nics)
{
    bool wrong_disk = remedy && status->last_failure == FAILURE_IDENTITY;
    const char *gap = wrong_disk ? " " : "";
    const char *advice = wrong_disk ? remedy : "";

    switch (event) {
    case PATH_EVENT_UP:
        log_event(LOG_EVENT_PATH_UP, volume, path, "The path is up; its ANA state is %s.",
                  ana_state_name(status->ana));
        break;
    case PATH_EVENT_DOWN:
        log_event(failure_event(status->last_failure, LOG_EVENT_PATH_DOWN), volume, path,
                  "The path is down and will keep reconnecting (usable paths left: %u): %s%s%s%s",
                  usable_paths, status->reason, gap, advice, nics);
        break;
    case PATH_EVENT_CONNECT_FAILED:
        log_event(failure_event(status->last_failure, LOG_EVENT_PATH_UNREACHABLE), volume, path,
                  "The path cannot connect and will keep trying: %s%s%s", status->reason, gap,
                  advice);
        break;
    case PATH_EVENT_ANA:
        log_event(LOG_EVENT_ANA_CHANGE, volume, path,
                  "The target changed the path's ANA state to %s (usable paths: %u).",
                  ana_state_name(status->ana), usable_paths);
        break;
    case PATH_EVENT_DEGRADED:
        log_event(LOG_EVENT_PATH_DEGRADED, volume, path,
                  "The path is lagging, and I/O avoids it where it can: %s%s", status->reason,
                  nics);
        break;
    case PATH_EVENT_RECOVERED:
        log_event(LOG_EVENT_PATH_RECOVERED, volume, path, "The path answers promptly again.");
        break;
    case PATH_EVENT_FALLBACK:
        log_event(LOG_EVENT_TCP_FALLBACK, volume, path,
                  "No RDMA path can serve, so I/O uses this TCP path and may be slower. It moves "
                  "back by itself; 'nvpathctl status %s' says what is wrong with the others.",
                  volume);
        break;
    }
}

void log_discovery_failure(const char *volume, const char *controller, enum failure_kind kind,
                           const struct cause *cause)
{
    log_event(failure_event(kind, LOG_EVENT_PATH_UNREACHABLE), volume, controller,
              "Discovery failed and will keep trying; paths already found stay: %s", cause->text);
}
