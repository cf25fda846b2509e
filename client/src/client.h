// An rk_client: checks each message against the offer, and words what became of it.
#pragma once

#include <optional>

#include "connection.h"
#include "tickets.h"

struct rk_client {
  struct Message {
    const rk_handler* handler;
    std::optional<rk::u32> instance;
    const void* request;
    size_t request_size;
  };

  rk_client(const char* path, rk::u8* region, rk::client::Welcome& welcome);

  rk_status find(const char* name, const char* types, const rk_handler** found,
                 rk_error* error) const;
  rk_status call(const Message& message, void* reply, size_t reply_size,
                 rk::client::Patience patience, rk_error* error);
  rk_status submit(const Message& message, rk::client::Patience patience, rk_ticket* ticket,
                   rk_error* error);
  rk_status poll(rk_ticket ticket, void* reply, size_t reply_size, rk::client::Patience patience,
                 rk_error* error);

  rk::client::Connection connection;
  const rk::client::Offer offer;
  std::vector<rk_handler> handlers;  // By tag.

 private:
  rk_status check(const Message& message, rk_error* error) const;
  rk_status check_buffer(rk::u32 tag, bool is_reply, const void* data, size_t size,
                         rk_error* error) const;
  rk_status send(const Message& message, rk::Ticket& ticket, void* destination,
                 rk::client::Patience& patience, rk_error* error);
  rk_status finish(const rk::Ticket& ticket, void* reply, rk_error* error) const;
  rk::u32 tag_of(const Message& message) const { return message.handler - handlers.data(); }

  const std::string path_;
  std::vector<std::string> abouts_;  // Each handler, as errors name it.
  rk::client::Tickets tickets_;
};
