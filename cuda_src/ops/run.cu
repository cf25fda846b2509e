rk::ops::routines::run_message(request, reply, ctx);
