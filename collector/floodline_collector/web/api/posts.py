"""Takes posts from a help desk or a chat bot."""

import json
from dataclasses import asdict

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.social.pushed import TooManyPosts, take_posts
from floodline_collector.web.access.guard import check_csrf
from floodline_collector.web.site import site_of


async def add_posts(request: Request) -> Response:
    """Store one post, or a list of them, for the public witness to judge.

    - text: What was written.
    - author: Who wrote it. People are counted, not posts.
    - time: When, with its zone. Unset, it is now.
    - id: The sender's own id, so that a post that is sent twice is stored once.
    """
    check_csrf(request, request.headers.get("x-csrf-token"))
    site, name = site_of(request), request.path_params["service"]
    if (service := next((one for one in site.settings.services if one.name == name), None)) is None:
        raise HTTPException(404, f"There is no service {name}.")
    try:
        document = json.loads(await request.body())
    except (ValueError, RecursionError):
        raise HTTPException(400, 'The body must be JSON, such as {"text": "...", "author": "..."}.') from None
    try:
        receipt = await run_in_threadpool(take_posts, site.store, service, document, site.settings.social.keep)
    except TooManyPosts as error:
        raise HTTPException(429, str(error)) from None
    if receipt.skipped and not receipt.stored + receipt.known:
        raise HTTPException(400, f"No post could be used: they have {', or '.join(receipt.skipped)}.")
    return JSONResponse(asdict(receipt))


ROUTES = [Route("/api/v1/services/{service}/posts", add_posts, methods=["POST"])]
