/* Intrusive circular lists. A link that is on no list points at itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

struct link {
    struct link *next;
    struct link *prev;
};

/* The item whose link is `at`, or NULL if that is the head. */
static inline void *list_item(const struct link *head, struct link *at, size_t offset)
{
    return at == head ? NULL : (char *)at - offset;
}

#define list_after(type, at, head) list_item(head, (at)->next, offsetof(type, link))

/* For items whose member is called `link`. */
#define list_each(type, item, head)                                                                \
    for (type *item = list_after(type, head, head); item;                                          \
         item = list_after(type, &item->link, head))

/* The body may remove `item`, but no other. */
#define list_each_safe(type, item, head)                                                           \
    for (type *item = list_after(type, head, head), *item##_next;                                  \
         item && (item##_next = list_after(type, &item->link, head), true); item = item##_next)

static inline void list_init(struct link *link)
{
    link->next = link;
    link->prev = link;
}

static inline bool list_empty(const struct link *head)
{
    return head->next == head;
}

static inline bool list_linked(const struct link *link)
{
    return link->next != link;
}

static inline void list_insert(struct link *prev, struct link *link, struct link *next)
{
    link->next = next;
    prev->next = link;
    link->prev = prev;
    next->prev = link;
}

static inline void list_append(struct link *head, struct link *link)
{
    list_insert(head->prev, link, head);
}

/* Leaves `link` pointing at its old neighbours. */
static inline void list_bypass(const struct link *link)
{
    struct link *prev = link->prev;
    struct link *next = link->next;

    prev->next = next;
    next->prev = prev;
}

static inline void list_remove(struct link *link)
{
    list_bypass(link);
    list_init(link);
}

static inline void list_move(struct link *head, struct link *link)
{
    list_bypass(link);
    list_append(head, link);
}

static inline void list_move_to_front(struct link *head, struct link *link)
{
    list_bypass(link);
    list_insert(head, link, head->next);
}

static inline struct link *list_pop(struct link *head)
{
    struct link *first = head->next;

    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->prev = head;
    list_init(first);
    return first;
}

#define list_pop_item(type, head) ((type *)list_item(NULL, list_pop(head), offsetof(type, link)))

/* Takes each item off the list before the body sees it, also those that the body adds. */
#define list_drain(type, item, head) for (type * item; (item = list_pop_item(type, head));)

/* Moves every link of `from` to `to`, which need not be initialised. */
static inline void list_take_all(struct link *to, struct link *from)
{
    list_init(to);
    if (list_empty(from))
        return;
    list_append(from, to);
    list_remove(from);
}

/*
 * For visiting each link once, although a visit may remove any link or add others: after
 * list_take_all(unvisited, head), this puts the next one back and returns it, or NULL at the end.
 */
static inline struct link *list_put_back(struct link *head, struct link *unvisited)
{
    struct link *link = list_pop(unvisited);

    if (link)
        list_append(head, link);
    return link;
}
